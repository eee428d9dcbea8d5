"""Cross-validation folds."""

import gin
import pytest
from helpers import noise, plain_data, prepared, save


@pytest.mark.parametrize("clips", [{"a_": 4, "b1_": 3, "b2_": 2, "c/": 2}, {"frame": 11}])
def test_folds_hold_each_image_once_and_keep_clips_together(clips, tmp_path):
    root = plain_data(tmp_path, train=0)
    names = [f"{clip}{number}" for clip, count in clips.items() for number in range(count)]
    for seed, name in enumerate(names):
        save(root / f"train/images/{name}.png", noise(seed))
        save(root / f"train/labels/{name}.png", noise(seed)[..., 0] % 3)
    held = []
    for fold in range(3):
        gin.parse_config(["dataset.folds = 3", f"dataset.fold = {fold}"])
        data, _ = prepared(root)
        held.append([record.name for record in data.val])
        assert sorted(held[-1] + [record.name for record in data.train]) == sorted(names)
    assert held == [names[:4], names[4:7], names[7:]] if len(clips) > 1 else sum(held, []) == names
