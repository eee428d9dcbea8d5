"""Crops of a frozen backbone's cached features."""

import numpy as np
import pytest

from naive_student.input_fns.loading import augment, batches


@pytest.mark.parametrize(
    "view", [augment.View(), augment.View(1.5, True), augment.View(0.25, True)]
)
def test_a_crops_features_pixels_and_labels_line_up(view):
    labels = np.arange(6 * 8, dtype=np.uint8).reshape(6, 8).repeat(16, 0).repeat(16, 1)
    example = {"image": np.dstack([labels] * 3), "labels": labels}

    def centres(image, zoom):
        cell = 4 / zoom
        rows, columns = (np.arange(cell / 2, side, cell).astype(int) for side in image.shape[:2])
        return lambda: image[np.ix_(rows, columns)].astype(np.float16)

    random, features = np.random.default_rng(0), batches.FeatureSource(4, centres)
    encoded = batches.EncodedView.of(example, view, features)
    anchor = tuple(np.argwhere(encoded.maps["labels"] == labels[40, 100])[0])
    first, second = (batches.crop_with_features(encoded, random, 32, 4, anchor) for _ in range(2))
    assert labels[40, 100] in first["labels"]
    for crop in (first, augment.cutmix(first, second, random)):
        known = crop["labels"][2::4, 2::4] != 255
        assert known.mean() == (0.75 if view.zoom < 1 else 1)
        for channel in (crop["encoded"][..., 0], crop["image"][2::4, 2::4, 0]):
            assert np.mean(channel[known] == crop["labels"][2::4, 2::4][known]) > 0.95
