"""Which class names forbid mirroring."""

import pytest

from naive_student.input_fns import sides


@pytest.mark.parametrize(
    "names",
    [
        ["left_hand", "right_hand"],
        ["Left-arm"],
        ["turn right"],
        ["leftLung", "RightLung"],
        ["leftarm", "rightarm"],
        ["l_eye", "r_eye"],
        ["kidney L", "kidney R"],
    ],
)
def test_sided_names(names):
    assert sides.sided_classes(["background", *names]) == names


def test_names_that_only_look_sided():
    assert sides.sided_classes(["bright spot", "cleft", "copyright", "l_beam", "l", "r"]) == []
