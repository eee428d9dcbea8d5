"""Decoding, rotating and resizing images."""

import contextlib
import subprocess
import sys
import warnings

import numpy as np
import pytest
from helpers import (
    noise,
    save,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from naive_student.base import errors
from naive_student.input_fns.media import images

# By EXIF orientation: from the upright pixels to those that the file stores.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def test_importing_leaves_pillows_limit_and_warnings_alone():
    program = (
        "import warnings; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS\n"
        "import naive_student.input_fns.media.images\n"
        "assert Image.MAX_IMAGE_PIXELS == limit\n"
        "assert 'PIL' not in str(warnings.filters)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, 500], ids=["refused by Pillow", "warned of by Pillow"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_image_over_pillows_limit_is_read_and_the_limit_stays(
    limit, suffix, tmp_path, monkeypatch
):
    path = save(tmp_path / f"image{suffix}", noise(0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    filters = list(warnings.filters)
    np.testing.assert_array_equal(images.read(path), noise(0))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(errors.InputError):
        images.read(path)
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (limit, filters)


def test_overlapping_reads_restore_the_limit_when_the_last_one_ends(tmp_path, monkeypatch):
    path = save(tmp_path / "image.tif", noise(0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with contextlib.ExitStack() as first:
        first.enter_context(images.opened(path))
        with images.opened(path) as second:
            first.close()
            np.testing.assert_array_equal(np.asarray(second), noise(0))
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    ("suffix", "options"), [(".png", {}), (".tif", {}), (".tif", {"compression": "tiff_lzw"})]
)
def test_an_orientation_tag_is_applied_once(orientation, suffix, options, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    grey = noise(0)[..., 0]
    for pixels, expected in ((noise(0), noise(0)), (grey, np.dstack([grey] * 3))):
        path = save(tmp_path / f"image{suffix}", STORED[orientation](pixels), exif=exif, **options)
        np.testing.assert_array_equal(images.read(path), expected)


def test_real_photos_in_four_orientations_look_alike(real_data):
    upright, *others = (
        images.read(path) for path in sorted((real_data / "formats/exif").glob("*.jpg"))
    )
    assert len(others) == 3
    for other in others:
        assert np.abs(other.astype(int) - upright).mean() < 5


def test_all_of_pngsuite_loads(real_data):
    paths = sorted((real_data / "formats/pngsuite").rglob("*.png"))
    assert len(paths) == 161
    for path in paths:
        image = images.read(path)
        assert (image.dtype, image.shape[2]) == (np.uint8, 3)
    by_name = {path.stem: images.read(path) for path in paths}
    assert by_name["basn0g16"].std() > 50, "16-bit grey is scaled, and not clipped to white"


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK", "P", "I;16"])
def test_images_of_every_mode_become_rgb(mode, tmp_path):
    grey = Image.fromarray(noise(0)[..., 0])
    stored = (
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
        if mode == "I;16"
        else grey.convert(mode)
    )
    np.testing.assert_array_equal(
        images.read(save(tmp_path / "image.tif", stored)), np.dstack([grey] * 3)
    )


@given(st.integers(1, 40), st.integers(1, 40))
def test_resizing_commutes_with_a_flip(old, new):
    row = np.arange(old, dtype=np.uint8)[None]
    straight, mirrored = (
        images.resize_labels(row, (1, new)),
        images.resize_labels(row[:, ::-1], (1, new))[:, ::-1],
    )
    # An odd row's middle pixel can lie exactly between two.
    assert set(np.flatnonzero(straight != mirrored)) <= (
        {new // 2} if new % 2 and not old % 2 else set()
    )
    image = noise(old, (4, old))
    difference = (
        images.resize(image, (4, new)).astype(int)
        - images.resize(image[:, ::-1], (4, new))[:, ::-1]
    )
    assert np.abs(difference).max() <= 1
