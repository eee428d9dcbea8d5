"""Which variables a warm start loads, and what it says when they do not fit."""

import pytest

from naive_student.base import errors
from naive_student.estimators.training import warm_start


def test_a_warm_start_plan_names_what_does_not_fit():
    shapes = {"backbone/w": (3,), "heads/w": (5,)}
    with pytest.raises(
        errors.InputError, match=r"heads/w is \[5\] here, and is \[7\] there.*skip = \['heads'\]"
    ):
        warm_start.WarmStart().plan(shapes, {"backbone/w": (3,), "heads/w": (7,)}, "old")
    options = warm_start.WarmStart(skip=["heads"], rename={"backbone": "net"})
    assert options.plan(shapes, {"net/w": (3,)}, "old") == {"backbone/w": "net/w"}
    with pytest.raises(errors.InputError, match="one source"):
        warm_start.WarmStart(rename={"a": "b"}).plan({"a": (), "b": ()}, {"b": ()}, "old")
