"""Data sets of deep images and of stacks, from the folder to the records."""

import dataclasses
import hashlib
import json
import time
from pathlib import Path

import gin
import numpy as np
import pytest
import tifffile
from helpers import labels_of, noise, prepared, save

from naive_student.base import errors, files, serialization
from naive_student.estimators.inference import export
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import cache, images
from naive_student.input_fns.preparation import inspection, parallel

MASK = np.repeat(np.arange(2, dtype=np.uint8), 12)[:, None].repeat(32, 1)


def grey(seed, high):
    """Returns a picture whose values run from 0 to `high`."""
    levels = noise(seed)[..., 0].astype(float)
    return ((levels - levels.min()) / levels.ptp() * high).round().astype(np.uint16)


def write(root, name, values, mask=MASK, **options):
    split, stem = name.split("/")
    for folder, content in (("images", values), ("labels", mask)):
        (root / split / folder).mkdir(parents=True, exist_ok=True)
        layout = options if folder == "images" else {}
        path = root / split / folder / f"{stem}.tif"
        tifffile.imwrite(path, content, **{"photometric": "minisblack", **layout})
    (root / "classes.txt").write_text("ground\ncell\n")
    return root / split / "images" / f"{stem}.tif"


def digest_by_file_alone(path):
    return files.digest_of(files.digest_input(path), False)[:32]


def test_one_range_comes_from_the_training_images_alone(tmp_path):
    for seed, (name, high) in enumerate({"train/a": 4000, "train/b": 2000, "val/c": 9000}.items()):
        write(tmp_path, name, grey(seed, high))
    data, findings = prepared(tmp_path)
    assert data.decoding == Decoding(value_range=(0, 4000))
    assert images.read(Path(data.train[1].image), data.decoding).max() == 128
    assert findings.warnings == []
    assert "0 to 4000" in findings.notes[0] and "dataset.value_range" in findings.notes[0]
    serialization.write(tmp_path / "data.json", data)
    assert serialization.read(tmp_path / "data.json", records.Data).decoding == data.decoding


@pytest.mark.parametrize("fold", range(2))
def test_held_out_images_do_not_set_the_range(fold, tmp_path):
    highs = {"a": 1000, "b": 3000}
    for seed, name in enumerate(highs):
        write(tmp_path, f"train/{name}", grey(seed, highs[name]))
    gin.parse_config(["dataset.folds = 2", f"dataset.fold = {fold}"])
    data, _ = prepared(tmp_path)
    assert data.value_range == (0, highs[data.train[0].name])
    gin.parse_config(f"dataset.value_range = {data.value_range}")
    assert prepared(tmp_path)[0] == data


def test_only_a_corrected_reading_changes_the_digest(tmp_path):
    def digest(path, **decoding):
        return inspection.inspect_image("a", path, Decoding(**decoding)).record.digest

    path = write(tmp_path, "train/a", grey(0, 60000))
    assert digest(path) == digest(path, value_range=FULL_16_BITS) == digest_by_file_alone(path)
    assert digest(path, value_range=(0, 60000)) != digest_by_file_alone(path)
    planes = np.stack([grey(seed, 60000) for seed in range(3)])
    path = write(tmp_path, "train/b", planes, photometric="rgb", planarconfig="separate")
    assert digest(path, value_range=FULL_16_BITS) != digest_by_file_alone(path)
    path = save(tmp_path / "c.png", noise(0))
    assert digest(path, value_range=(0, 9), bands=[0, 1, 2]) == digest_by_file_alone(path)
    assert digest(path, bands=[2, 1, 0]) != digest_by_file_alone(path)


def test_the_bands_that_are_taken_are_noted_stored_and_alone_measured(tmp_path):
    for seed, name in enumerate(("train/a", "val/b")):
        bands = np.dstack([grey(seed, 1000 * (band + 1)) for band in range(5)])
        write(tmp_path, name, bands, planarconfig="contig")
    data, findings = prepared(tmp_path)
    assert data.decoding == Decoding(True, (0, 1, 2), (0, 3000))
    assert "5 bands" in findings.notes[0] and "dataset.bands" in findings.notes[0]
    gin.parse_config("dataset.bands = [4]")
    assert prepared(tmp_path)[0].decoding == Decoding(True, (4,), (0, 5000))


@pytest.mark.parametrize(
    ("training", "warning"),
    [(grey(0, 60000), "hardly any contrast"), (noise(0)[..., 0], "their own range")],
)
def test_an_image_on_another_scale_is_named(training, warning, tmp_path):
    write(tmp_path, "train/a", training)
    write(tmp_path, "val/dim", grey(1, 1000))
    findings = prepared(tmp_path)[1]
    (message,) = findings.training_blockers if "contrast" in warning else findings.warnings
    assert warning in message and "(dim)" in message
    gin.parse_config("dataset.value_range = (0, 60000)")
    assert prepared(tmp_path)[1].training_blockers == []


@pytest.mark.parametrize("options", [{}, {"imagej": True}], ids=["pages", "called channels"])
def test_each_page_is_a_sample_with_its_masks_page(options, tmp_path):
    slices = np.stack([grey(seed, 4000) for seed in range(3)])
    masks = np.stack([np.roll(MASK, shift, 0) for shift in range(3)])
    write(tmp_path, "train/stack", slices, masks, **options)
    write(tmp_path, "val/a", grey(9, 4000))
    data, _ = prepared(tmp_path)
    assert [record.name for record in data.train] == [f"stack/00000{page}" for page in range(3)]
    for record, values, mask in zip(data.train, slices, masks):
        decoded = images.read(Path(record.image), data.decoding)[..., 0]
        np.testing.assert_array_equal(decoded, (values.astype(int) * 256 // 4000).clip(0, 255))
        np.testing.assert_array_equal(labels_of(record), mask)


@pytest.mark.parametrize(("pages", "mask_pages"), [(5, 2), (2, 1), (1, 2)])
def test_a_stack_and_its_mask_must_have_as_many_pages(pages, mask_pages, tmp_path):
    write(tmp_path, "train/a", np.stack([grey(0, 4000)] * pages), np.stack([MASK] * mask_pages))
    write(tmp_path, "val/b", grey(1, 4000))
    with pytest.raises(errors.InputError, match=f"a.tif differ.* pages: {pages} and {mask_pages}"):
        prepared(tmp_path)


def test_an_earlier_export_keeps_the_high_byte_and_a_new_one_its_own_rule(tmp_path):
    stored = {"task": "semantic", "classes": [], "working_size": 9, "dataset": {"exif": "apply"}}
    path = tmp_path / export.METADATA_FILE
    files.write_text(path, json.dumps({"format_version": 1, **stored}))
    metadata = export.Metadata.load(tmp_path)
    assert metadata.decoding == Decoding(value_range=FULL_16_BITS)
    serialization.write(path, dataclasses.replace(metadata, bands=[3], value_range=None))
    assert export.Metadata.load(tmp_path).decoding == Decoding(bands=[3])


@dataclasses.dataclass(frozen=True)
class NarrowLabel(spec.Label):
    path: Path

    def key(self):
        return "narrow"

    def load(self, size):
        return spec.Annotation(MASK.astype(np.int8), np.asfortranarray(MASK * 7))


def test_a_labels_digest_does_not_depend_on_its_dtype(tmp_path):
    path = save(tmp_path / "a.png", noise(0))
    sample = spec.Sample("a", path, NarrowLabel(path))
    record = inspection.inspect_sample(sample, [0, 1], Decoding(), 2).record
    maps = hashlib.sha256(MASK.tobytes() + (MASK * 7).astype(np.int32).tobytes()).hexdigest()
    assert record.digest == files.digest_of(digest_by_file_alone(path), maps)[:32]
    assert (record.instance_counts, record.instance_shares) == ([0, 1], [0, 0.5])


@pytest.mark.parametrize(("dtype", "step"), [("uint8", 1), ("uint16", 200), ("int32", 200)])
def test_a_cached_map_is_read_back_exactly(dtype, step, tmp_path):
    ids = (noise(0)[..., 0].astype(dtype) * step).T
    cache.write_pixels(tmp_path / "map.png", ids)
    np.testing.assert_array_equal(cache.read_labels(tmp_path / "map.png"), ids)


def test_very_large_images_are_worked_on_one_at_a_time():
    active = []

    def work(item):
        with parallel.reserved((10_000, 20_000)):
            active.append(item)
            time.sleep(0.01)
            count = len(active)
            active.remove(item)
        return count

    assert list(parallel.apply(work, range(6), "", Findings().progress)) == [1] * 6
