"""Deep, many-band, stacked, phone and damaged image files."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import noise
from PIL import Image

from naive_student.base import errors
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding
from naive_student.input_fns.media import images

RGB = noise(0, (37, 53))
GREY = RGB[..., 0]
BANDS = np.dstack([RGB, noise(1, (37, 53))[..., :2]])
SLICES = np.stack([noise(seed, (37, 53))[..., 0] for seed in range(10)])
HIGH_BYTE = Decoding(value_range=FULL_16_BITS)


def as_rgb(grey):
    return np.dstack([grey] * 3)


def tiff(folder, values, **options):
    tifffile.imwrite(folder / "image.tif", values, **options)
    return folder / "image.tif"


def all_pages(path):
    return [images.read(path, page=page) for page in range(images.page_count(path))]


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [("<u2", 0, 16), (">u2", 30000, 4), ("i2", -1024, 8), ("i1", -128, 1), ("u4", 0, 2**20)]
    + [("f2", 0, 1), (">f4", -1, 1 / 128), ("f8", 0, 2.0**-40)],
)
def test_a_range_of_any_type_becomes_8_bits(dtype, low, step, tmp_path):
    path = tiff(tmp_path, (low + GREY.astype(float) * step).astype(dtype))
    decoded = images.read(path, Decoding(value_range=(low, low + 256 * step)))
    np.testing.assert_array_equal(decoded, as_rgb(GREY))


def test_the_full_range_keeps_the_high_byte_of_every_value(tmp_path):
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    np.testing.assert_array_equal(
        images.read(tiff(tmp_path, values), HIGH_BYTE)[..., 0], values >> 8
    )


def test_missing_pixels_are_black_and_others_are_clipped(tmp_path):
    path = tiff(tmp_path, np.float32([[np.nan, -np.inf, np.inf, -3e38, 3e38, 0.5]]))
    decoded = images.read(path, Decoding(value_range=(0, 1)))
    assert decoded[0, :, 0].tolist() == [0, 0, 255, 0, 255, 128]


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib", "predictor": True}, {"tile": (16, 16)}]
)
def test_bands_are_chosen_however_they_are_stored(planar, options, tmp_path):
    values = BANDS.astype(np.uint16) << 8
    path = tiff(
        tmp_path,
        np.moveaxis(values, -1, 0) if planar else values,
        photometric="minisblack",
        planarconfig="separate" if planar else "contig",
        **options,
    )
    for bands, expected in ((None, [0, 1, 2]), ([4, 0, 3], [4, 0, 3]), ([3], [3, 3, 3])):
        decoded = images.read(path, Decoding(bands=bands, value_range=FULL_16_BITS))
        np.testing.assert_array_equal(decoded, BANDS[..., expected])
    with pytest.raises(errors.InputError, match="image.tif has no band 5: it has 5.*dataset.bands"):
        images.read(path, Decoding(bands=[5]))


def test_an_array_saved_with_its_bands_last_is_one_image(tmp_path):
    path = tiff(tmp_path, BANDS, photometric="minisblack")
    np.testing.assert_array_equal(all_pages(path), [RGB])


def test_infrared_that_is_stored_as_alpha_can_be_chosen(tmp_path):
    Image.fromarray(BANDS[..., :4]).save(tmp_path / "a.png")
    decoded = images.read(tmp_path / "a.png", Decoding(bands=[3, 0, 1]))
    np.testing.assert_array_equal(decoded, BANDS[..., [3, 0, 1]])


def test_lzw_is_decoded(tmp_path):
    Image.fromarray(GREY.astype(np.float32)).save(tmp_path / "a.tif", compression="tiff_lzw")
    decoded = images.read(tmp_path / "a.tif", Decoding(value_range=(0, 256)))
    np.testing.assert_array_equal(decoded, as_rgb(GREY))


def test_12_bits_in_a_16_bit_rgb_png_or_ppm_keep_their_detail(tmp_path):
    values = RGB.astype(np.uint16) << 4
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    (tmp_path / "a.ppm").write_bytes(b"P6 53 37 65535\n" + values.astype(">u2").tobytes())
    for name in ("a.png", "a.ppm"):
        decoded = images.read(tmp_path / name, Decoding(value_range=(0, 4096)))
        np.testing.assert_array_equal(decoded, RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_its_mask(orientation, tmp_path):
    tags = [(274, "H", 1, orientation, False)]
    with images.opened(tiff(tmp_path, GREY, extratags=tags)) as mask:
        expected = as_rgb(np.asarray(mask))
    path = tiff(tmp_path, GREY.astype(np.uint16) << 8, extratags=tags)
    np.testing.assert_array_equal(images.read(path, HIGH_BYTE), expected)


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_a_phone_photo_is_turned_once(suffix, tmp_path):
    photo, exif = noise(0, (64, 96)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save(tmp_path / f"a{suffix}", quality=95, exif=exif.tobytes())
    for upright in (True, False):  # The rotation is part of the format.
        decoded = images.read(tmp_path / f"a{suffix}", Decoding(upright))
        assert np.abs(decoded.astype(int) - np.rot90(photo, -1)).mean() < 6


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "zlib"},
        {"bigtiff": True, "byteorder": ">"},
        {"truncate": True},
        {"imagej": True},
        {"imagej": True, "metadata": {"axes": "ZYX"}, "truncate": True},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_every_slice_of_a_stack_is_a_page(options, tmp_path):
    path = tiff(tmp_path, SLICES, **options)
    np.testing.assert_array_equal(all_pages(path), list(map(as_rgb, SLICES)))
    path.write_bytes(path.read_bytes()[: SLICES.size // 2])
    with pytest.raises(errors.InputError, match="image.tif.*cut short"):
        images.page_count(path)


@pytest.mark.parametrize(
    ("kind", "axes"), [("imagej", "ZCYX"), ("ome", "ZCYX"), ("ome", "CZYX"), (None, "CZYX")]
)
def test_channels_are_bands_and_not_pages(kind, axes, tmp_path):
    values = SLICES.reshape(5, 2, *GREY.shape)
    stored = values if axes == "ZCYX" else values.swapaxes(0, 1)
    path = tiff(tmp_path, stored, metadata={"axes": axes}, **({kind: True} if kind else {}))
    np.testing.assert_array_equal(all_pages(path), np.moveaxis(values[:, [0, 1, 0]], 1, -1))


@pytest.mark.parametrize(
    ("mode", "compression"), [("P", "tiff_lzw"), ("1", "group4"), ("CMYK", None)]
)
def test_later_pages_have_their_colours_converted_too(mode, compression, tmp_path):
    first, second = (Image.fromarray(noise(seed)).convert(mode) for seed in range(2))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second], compression=compression)
    expected = [np.asarray(page.convert("RGB")) for page in (first, second)]
    np.testing.assert_array_equal(all_pages(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("steps", [(1, 2, 4), (4, 1)], ids=["pyramid", "thumbnail first"])
def test_previews_are_no_pages(steps, flag, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for step in steps:
            writer.write(RGB[::step, ::step], subfiletype=flag * (step > 1), metadata=None)
    np.testing.assert_array_equal(all_pages(tmp_path / "a.tif"), [RGB])


def test_a_chain_of_pages_that_loops_is_read_once(tmp_path):
    path = tiff(tmp_path, GREY, metadata=None, byteorder="<")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)
    path.write_bytes(content)
    np.testing.assert_array_equal(all_pages(path), [as_rgb(GREY)])


def warnings_of(path, decoding):
    warnings = []
    return images.read(path, decoding, warn=warnings.append), " ".join(warnings)


def test_a_model_of_8_bit_images_sees_a_deep_one_by_its_own_range(tmp_path):
    decoded, warning = warnings_of(tiff(tmp_path, GREY.astype(np.uint16) << 4), Decoding())
    assert np.abs(decoded.astype(int) - as_rgb(GREY)).max() <= GREY.min() + 255 - GREY.max() + 1
    assert "scaled by its own range" in warning


def test_an_image_that_the_models_range_does_not_suit_is_named(tmp_path):
    path = tiff(tmp_path, GREY.astype(np.uint16) << 4)
    assert "image.tif has hardly any contrast" in warnings_of(path, HIGH_BYTE)[1]
    assert warnings_of(path, Decoding(value_range=(0, 4095)))[1] == ""
    decoded, warning = warnings_of(tiff(tmp_path, GREY / np.float32(255)), HIGH_BYTE)
    assert decoded.std() > 40 and "own range" in warning


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [("TIFF", mode, {"compression": name}) for mode in ("L", "P") for name in ("raw", "tiff_lzw")]
    + [("BMP", "RGB", {}), ("PPM", "L", {}), ("PPM", "I", {}), ("PNG", "I;16", {})]
    + [("HEIF", "RGB", {}), ("AVIF", "RGB", {}), ("WEBP", "RGB", {}), ("GIF", "P", {})],
)
def test_a_cut_file_gets_one_message_and_no_noise(file_format, mode, options, tmp_path, capfd):
    whole, path = io.BytesIO(), tmp_path / "cut.img"
    image = Image.fromarray(GREY.astype(np.uint16) if mode == "I;16" else GREY).convert(mode)
    image.save(whole, file_format, **options)
    capfd.readouterr()
    for length in (3, 9, 30, whole.tell() // 2, whole.tell() * 9 // 10):
        path.write_bytes(whole.getvalue()[:length])
        with pytest.raises(errors.InputError, match="cut.img cannot be read as an image"):
            images.read(path)
    assert capfd.readouterr() == ("", "")


def test_libtiff_prints_nothing_of_a_damaged_mask(tmp_path, capfd):
    path = tmp_path / "a.tif"
    Image.fromarray(GREY).save(path, compression="tiff_adobe_deflate")
    path.write_bytes(path.read_bytes()[:8] + bytes(50) + path.read_bytes()[58:])
    with pytest.raises(errors.InputError, match="a.tif.*damaged"), images.opened(path) as image:
        image.load()
    assert capfd.readouterr() == ("", "")


def test_a_large_image_is_resized_in_strips_to_the_same_pixels():
    image = np.tile(RGB, (111, 78, 1))
    expected = Image.fromarray(image).resize((301, 299), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(images.resize(image, (299, 301)), expected)
