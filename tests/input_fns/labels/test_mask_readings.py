"""Each way to store classes in a mask: what is read, what is said, and what is refused."""

import io
import tracemalloc

import numpy as np
import pytest
from helpers import noise
from mask_writers import (
    COLORS,
    SIZE,
    adaptive,
    blurred,
    encoded,
    in_alpha,
    paletted,
    read_all,
    resolve,
    scene,
    tiff,
    write_all,
)
from PIL import Image, ImageOps

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import masks
from naive_student.input_fns.options import DatasetOptions

TWO, THREE = scene(2), scene(3)
WHITE = TWO * 255
LEVELS = np.uint8([0, 127, 255])[THREE]
BLACK_FIRST, WHITE_FIRST = [(0, 0, 0), (255, 255, 255)], [(255, 255, 255), (0, 0, 0)]


def with_patch(pixels, value, height=1, width=1):
    patched = pixels.copy()
    patched[30 : 30 + height, 2 : 2 + width] = value
    return patched


def said(findings):
    return " ".join(findings.problems + findings.warnings + findings.notes)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([TWO.astype(np.uint16) * 65535, WHITE], "as black and white"),
        ([WHITE, with_patch(WHITE, 1), WHITE], "stray pixels: 1 (1.png)"),
        ([with_patch(WHITE, 3)], "stray pixels"),
        ([blurred(WHITE, 0.5)], "cut at half"),
        ([encoded(WHITE, "JPEG", quality=60)], "cut at half"),
        ([encoded(np.dstack([WHITE] * 3), "WEBP", quality=90)], "cut at half"),
        ([np.asarray(Image.open(io.BytesIO(encoded(WHITE, "JPEG"))))], "cut at half"),
        ([tiff(np.float32(blurred(WHITE, 0.5) / 255))], "cut at half"),
        ([in_alpha(WHITE)], "by their alpha"),
        ([np.dstack([noise(0, SIZE), WHITE])], "by their alpha"),
        ([TWO * 128], "128 is 'crop'"),
        ([COLORS[TWO]], "#FA3253 is 'crop'"),
        ([encoded(COLORS[TWO], "JPEG")], "cut at half"),
        ([TWO + 1], "ids that start at 1"),
        ([paletted(TWO, BLACK_FIRST), paletted(1 - TWO, WHITE_FIRST)], "by palette colour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_classes_are_read_with_a_note_that_names_the_setting(contents, message, tmp_path):
    read, findings = read_all(tmp_path, contents)
    np.testing.assert_array_equal(read, [TWO] * len(contents))
    assert message in said(findings)
    assert "dataset.mask_values" in said(findings)


@pytest.mark.parametrize(
    "contents",
    [
        [LEVELS, np.uint8([0, 128, 255])[THREE]],
        [THREE * 100],
        [THREE + 1],
        [tiff(np.float32(THREE / 2))],
        [encoded(LEVELS, "JPEG", quality=95)],
    ],
)
def test_three_classes_are_read_from_levels_and_from_ids_that_start_at_1(contents, tmp_path):
    read, findings = read_all(tmp_path, contents, 3)
    np.testing.assert_array_equal(read, [THREE] * len(contents))
    assert "is 'weed'" in findings.notes[0]


def test_an_empty_mask_among_those_in_alpha_is_empty_whatever_its_colour(tmp_path):
    read, _ = read_all(tmp_path, [in_alpha(alpha, (255, 255, 255)) for alpha in (WHITE, 0 * TWO)])
    np.testing.assert_array_equal(read, [TWO, 0 * TWO])


def test_a_palettes_index_255_is_void_although_it_has_the_backgrounds_colour(tmp_path):
    palette = np.pad(COLORS, ((0, 252), (0, 0)))
    read, _ = read_all(tmp_path, [paletted(with_patch(THREE, 255, 9, 9), palette)], 3, COLORS)
    np.testing.assert_array_equal(read, [with_patch(np.int8(THREE), spec.NO_CLASS, 9, 9)])


def test_a_gif_of_ids_is_read_by_its_greys_and_not_its_indices(tmp_path):
    read, _ = read_all(tmp_path, [paletted(TWO, [(0, 0, 0), (2, 2, 2)])], 3)
    np.testing.assert_array_equal(read, [2 * TWO])


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_a_tiff_is_read_as_stored_whatever_it_calls_white(photometric, dtype, tmp_path):
    read, _ = read_all(tmp_path, [tiff(TWO.astype(dtype), photometric=photometric)])
    np.testing.assert_array_equal(read, [TWO])


def test_a_soft_edge_between_two_levels_never_becomes_the_level_between(tmp_path):
    (classes,), findings = read_all(tmp_path, [blurred(LEVELS)], 3)
    assert set(classes[classes != THREE]) == {spec.NO_CLASS}
    assert classes[14, [9, 28, 60]].tolist() == [1, 2, 0]
    assert "are void" in findings.warnings[0]


@pytest.mark.parametrize(
    ("contents", "settings"),
    [
        ([WHITE, TWO, TWO], {"ids": -TWO.astype(int), "binary": TWO}),
        ([paletted(1 - TWO, WHITE_FIRST)], {"ids": 1 - TWO, "colors": TWO}),
        ([np.dstack([255 - WHITE] * 3 + [WHITE])], {"binary": 1 - TWO, "alpha": TWO}),
    ],
)
def test_two_plausible_readings_are_both_shown(contents, settings, tmp_path):
    read, findings = read_all(tmp_path, contents)
    (problem,) = findings.problems
    assert not read and "0.png" in problem
    for setting, classes in settings.items():
        assert f"dataset.mask_values = '{setting}'" in problem
        read, _ = read_all(tmp_path, contents, mask_values=setting)
        np.testing.assert_array_equal(read[0], classes)


@pytest.mark.parametrize(
    ("contents", "count", "message"),
    [
        ([with_patch(WHITE, 128, 9, 9)], 2, "{'soil': 0, 'crop': 128, 'void': 255}"),
        ([with_patch(WHITE, 128, 1, 40)], 2, "unknown id 128"),
        ([encoded(with_patch(WHITE, 128, 12, 12), "JPEG")], 2, "JPEG"),
        ([encoded(TWO, "JPEG", quality=95)], 2, "JPEG"),
        ([WHITE, WHITE, with_patch(WHITE, 1, 3, 3)], 2, "nothing but void"),
        ([with_patch(WHITE, 1, 1, 2)] * 3, 2, "1 as well as 255"),
        ([TWO, with_patch(TWO, 2)], 2, "unknown id 2"),
        ([with_patch(THREE, 255, 9, 9)], 2, "unknown id 2"),
        ([noise(0, SIZE)], 2, "photo"),
        ([noise(0, SIZE)[..., 0]], 2, "unknown id"),
        ([WHITE], 3, "any class but the first"),
        ([LEVELS, LEVELS, THREE], 3, "2.png holds 0, 1, 2"),
        ([WHITE, WHITE, np.dstack([with_patch(WHITE, 1), 255 - WHITE])], 2, "'alpha' reads"),
        ([scene(4)], 3, "'ids_from_1'"),
        ([np.uint8([0, 29, 150])[THREE]], 3, "{'soil': 0, 'crop': 29, 'weed': 150}"),
        ([tiff(np.float32(blurred(THREE * 100) / 100))], 3, "fractions"),
        ([tiff(np.where(TWO, np.nan, 0))], 2, "NaN"),
        ([adaptive(COLORS[THREE]), adaptive(COLORS[TWO])], 3, "palettes differ in order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_be_misread_is_refused(contents, count, message, tmp_path):
    _, findings = read_all(tmp_path, contents, count)
    assert message in " ".join(findings.problems)


def test_a_dictionary_gives_each_class_its_values(tmp_path):
    mask = with_patch(np.uint8([255, 7, 9])[THREE], 64)
    (classes,), _ = read_all(
        tmp_path, [mask], mask_values={"soil": 255, "crop": [7, 9], "void": 64}
    )
    np.testing.assert_array_equal(classes, with_patch(np.int8(THREE > 0), spec.NO_CLASS))
    with pytest.raises(errors.InputError, match="Did you mean 'crop'"):
        read_all(tmp_path, [mask], mask_values={"crops": 7})
    with pytest.raises(errors.InputError, match="no value repeats"):
        DatasetOptions(mask_values={"soil": 0, "crop": [0, 1]})


@pytest.mark.parametrize("setting", [None, "ids", "ids_from_1", "colors", "binary", "alpha"])
def test_an_unreadable_mask_is_named_under_every_setting(setting, tmp_path):
    _, findings = read_all(tmp_path, [tiff(np.int64(TWO))[:900]], mask_values=setting)
    assert "0.png cannot be read" in findings.problems[0]


def test_binary_cuts_any_level_at_half_in_palettes_of_any_order(tmp_path):
    contents = [
        with_patch(TWO * 200, 90, 9, 9),
        paletted(TWO, BLACK_FIRST),
        paletted(1 - TWO, WHITE_FIRST),
    ]
    read, _ = read_all(tmp_path, contents, mask_values="binary")
    np.testing.assert_array_equal(read, [TWO] * 3)


def test_0_is_void_where_ids_are_said_to_start_at_1(tmp_path):
    read, _ = read_all(tmp_path, [scene(4)], 3, mask_values="ids_from_1")
    np.testing.assert_array_equal(read, [scene(4).astype(int) - 1])


def test_a_plain_masks_key_is_the_one_that_stored_runs_have(tmp_path):
    (path,) = write_all(tmp_path, [WHITE])
    (label,), _ = resolve([masks.MaskFile(path)])
    assert label.key() == files.digest_of(files.digest_input(path), {0: 0, 255: 1}, True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_is_turned_as_its_photo_would_be(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (classes,), _ = read_all(tmp_path, [encoded(THREE, exif=exif)], 3)
    np.testing.assert_array_equal(classes, ImageOps.exif_transpose(Image.open(tmp_path / "0.png")))


def test_a_large_colour_mask_takes_little_more_than_a_byte_for_each_pixel(tmp_path):
    size = (4000, 4000)
    image = Image.fromarray(COLORS[THREE]).resize(size, Image.Resampling.NEAREST)
    content = encoded(image, "TIFF")
    tracemalloc.start()  # It sees numpy's arrays, but not Pillow's.
    try:
        (classes,), _ = read_all(tmp_path, [content], 3, COLORS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < classes.size + 30e6
    np.testing.assert_array_equal(
        classes, Image.fromarray(THREE).resize(size, Image.Resampling.NEAREST)
    )


def per_class(folder, *contents):
    """Reads one image's masks of the classes 1, 2…"""
    paths = write_all(folder, contents)
    return resolve([masks.MaskFilePerClass(paths[0], tuple(enumerate(paths, 1)), 0)], 3)


@pytest.mark.parametrize(
    "save",
    [
        lambda marks: marks * 2,
        lambda marks: encoded(marks * 255, "JPEG"),
        lambda marks: in_alpha(marks * 255),
        lambda marks: COLORS[marks],
        lambda marks: tiff(marks > 0),
    ],
)
def test_the_file_of_one_class_follows_the_same_rule(save, tmp_path):
    (label,), _ = per_class(tmp_path, WHITE, save(np.uint8(THREE == 2)))
    np.testing.assert_array_equal(label.load(SIZE).classes, THREE)


def test_the_smaller_of_two_overlapping_classes_wins(tmp_path):
    (label,), findings = per_class(tmp_path, WHITE, np.uint8(THREE > 0))
    np.testing.assert_array_equal(label.load(SIZE).classes, THREE)
    assert "the smaller one wins" in findings.notes[0]


def test_the_file_of_one_class_must_have_two_values_and_the_others_size(tmp_path):
    labels, findings = per_class(tmp_path, WHITE, LEVELS)
    assert not labels and "1.png should only mark 'weed'" in findings.problems[0]
    (label,), _ = per_class(tmp_path, WHITE, WHITE[:30])
    with pytest.raises(errors.InputError, match="1.png is 64x30 pixels"):
        label.load(SIZE)


@pytest.mark.parametrize(
    ("mask", "is_joined"),
    [(scene(4) > 0, True), (scene(4), False), (WHITE, False), (with_patch(WHITE, 255), False)],
)
def test_separate_objects_under_one_instance_number_are_to_be_split(mask, is_joined, tmp_path):
    (label,), _ = resolve([masks.InstanceMaskFile(*write_all(tmp_path, [mask]))])
    assert label.is_joined == is_joined


def test_instance_masks_that_repeat_the_classes_are_to_be_split(tmp_path):
    classes = THREE + scene(3, shift=22)
    paths = write_all(tmp_path, [classes, classes * 50])
    (label,), _ = resolve([masks.MaskFileWithInstances(paths[0], instances=paths[1])], 3)
    assert label.is_joined


@pytest.mark.parametrize(
    ("contents", "count", "settings"),
    [
        ([WHITE, WHITE, TWO], 2, {"ids": -TWO.astype(int), "binary": TWO}),
        ([THREE + 1], 4, {"ids": THREE + 1, "ids_from_1": THREE}),
        ([TWO + 1], 4, {"ids": TWO + 1, "ids_from_1": TWO}),
    ],
)
def test_masks_that_fit_two_numberings_need_the_setting(contents, count, settings, tmp_path):
    (problem,) = read_all(tmp_path, contents, count)[1].problems
    for setting, classes in settings.items():
        assert f"'{setting}'" in problem
        read, findings = read_all(tmp_path, contents, count, mask_values=setting)
        np.testing.assert_array_equal(read[0], classes)
        assert not findings.problems


def test_listed_colours_settle_where_the_ids_start(tmp_path):
    read, findings = read_all(tmp_path, [paletted(THREE + 1, COLORS)], 4, COLORS)
    np.testing.assert_array_equal(read, [THREE + 1])
    assert not findings.problems
