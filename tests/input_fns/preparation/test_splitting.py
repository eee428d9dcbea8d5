"""Whatever the clips and the copies, no model is scored on what it has trained on."""

import dataclasses
import itertools

import gin
import numpy as np
import pytest
from helpers import noise, plain_data, save

from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import prepare


def add(root, name, image):
    save(root / f"train/images/{name}.png", image)
    save(root / f"train/labels/{name}.png", image[..., 0] // 86)


def data_of(root, **options):
    return prepare.prepare(root, [], Findings(), **options).for_training().data


def sides_of(data):
    """Lists the names that each model trains on, with those that it is scored on."""
    models = [data.of_fold(fold) for fold in range(len(data.folds))] or [data]
    return [({r.name for r in each.train}, {r.name for r in each.val}) for each in models]


def random_footage(root, random, clip_count):
    """Writes clips of frames half a second apart, and copies of some under other names.

    Returns:
      The clip and the second of every image, by its name.
    """
    plain_data(root, train=0, val=0)
    moments, seeds = {}, itertools.count(random.randint(1 << 20))
    for clip in "abcdefgh"[:clip_count]:
        for frame in range(random.randint(4, 8) if clip_count > 3 else random.randint(30, 40)):
            name, image = f"{clip}_{500 * frame:08d}ms", noise(next(seeds))
            copies = {name: image}
            kind = random.randint(12)
            if kind == 0:
                copies[f"{name}_aug1"] = noise(next(seeds))
            elif kind == 1:
                letters = "".join(random.choice(list("mnopqrstuvwxyz"), 8))
                copies[letters] = np.rot90(image[:, :: random.choice([1, -1])], random.randint(4))
            for copy_name, copy in copies.items():
                add(root, copy_name, copy)
                moments[copy_name] = clip, frame / 2
    return moments


@pytest.mark.parametrize("seed", range(12))
def test_no_copy_crosses_a_fold_and_clips_stay_whole_or_are_cut_with_a_gap(seed, tmp_path):
    random = np.random.RandomState(seed)
    clip_count, fold_count = [1, 2, 5, 8][seed % 4], [2, 4, None][seed % 3]
    moments = random_footage(tmp_path, random, clip_count)
    data = data_of(tmp_path, fold_count=fold_count)
    assert len(data.folds) == (fold_count or 0)
    if fold_count:
        assert sorted(itertools.chain(*data.folds)) == sorted(moments)
        assert len(data.train) == len(moments)
        assert max(map(len, data.folds)) <= 2.5 * min(map(len, data.folds))
    for trained, scored in sides_of(data):
        assert scored and len(trained) >= len(moments) / 4
        apart = [
            abs(moments[one][1] - moments[other][1])
            for one, other in itertools.product(trained, scored)
            if moments[one][0] == moments[other][0]
        ]
        assert min(apart, default=np.inf) > (1e9 if clip_count >= (fold_count or 5) else 2)


def test_two_folds_are_halves(tmp_path):
    data = data_of(plain_data(tmp_path, train=12, val=0), fold_count=2)
    assert list(map(len, data.folds)) == [6, 6] and not data.gaps


def test_a_few_stray_names_do_not_make_one_fold_of_all_the_rest(tmp_path):
    root = plain_data(tmp_path, train=21, val=0)
    for seed, name in enumerate(["cover", "logo", "spare"]):
        add(root, name, noise(100 + seed))
    assert list(map(len, data_of(root, fold_count=4).folds)) == [6] * 4


def test_numbered_frames_of_one_shot_get_a_gap(tmp_path):
    root, panorama = plain_data(tmp_path, train=0, val=0), np.hstack(list(map(noise, range(4))))
    for number in range(40):
        add(root, f"frame{number}", panorama[:, number : number + 32])
    for trained, scored in sides_of(data_of(root, fold_count=4)):
        assert min(abs(int(a[5:]) - int(b[5:])) for a in trained for b in scored) > 1


def test_a_resumed_run_keeps_its_own_folds(tmp_path):
    root = plain_data(tmp_path, train=6, val=0)
    folds = [["train4"], ["train0", "train1", "train2", "train3", "train5"]]
    stored = dataclasses.replace(data_of(root, fold_count=2), folds=folds)
    assert data_of(root, fold_count=2, resumed=stored) == stored


def test_new_frames_of_a_clip_join_its_fold(tmp_path):
    root = plain_data(tmp_path, train=0, val=0)
    for seed, clip in enumerate("aabbccdd"):
        add(root, f"{clip}_{seed}", noise(seed))
    before = data_of(root, fold_count=4)
    for seed, clip in enumerate("aaaee", 10):
        add(root, f"{clip}_{seed}", noise(seed))
    after = data_of(root, fold_count=4, earlier=before)
    clips = ["".join(name[0] for name in fold) for fold in after.folds]
    assert sorted(clips) == ["aaaaa", "bbee", "cc", "dd"]


def test_copies_of_one_picture_cannot_be_scored(tmp_path):
    root, findings = plain_data(tmp_path, train=0, val=0), Findings()
    for way in range(4):
        add(root, "abcd"[way], np.rot90(noise(0), way))
    prepare.prepare(root, [], findings, fold_count=4)
    assert "too few labelled images, copies apart" in findings.training_blockers[0]
    gin.parse_config("dataset.folds = 2")
    with pytest.raises(Exception, match="dataset.folds.*at most the 1 train labels, copies apart"):
        data_of(root)
