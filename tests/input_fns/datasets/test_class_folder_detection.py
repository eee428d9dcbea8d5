"""Which folders are taken for one class each."""

import pytest
from helpers import noise, save

from naive_student.input_fns.datasets.folder_readers import class_folders


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [
        (["mask", "no_mask"], True),
        (["cat_images", "dog_images"], True),
        (["image_2", "semantic_rgb"], False),
        (["rgb", "gt"], False),
        (["images", "depth"], False),
    ],
)
def test_images_beside_masks_are_not_taken_for_classes(names, are_classes, tmp_path):
    for name in names:
        save(tmp_path / "train" / name / "0.png", noise(0))
    assert class_folders.detect(tmp_path) == are_classes
