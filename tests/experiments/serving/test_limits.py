import numpy as np
import pytest
from helpers import noise
from PIL import Image
from servers import encoded
from werkzeug import exceptions

from naive_student.experiments.serving import limits
from naive_student.input_fns.decoding import Decoding


# Pillow's own limit warns at 89 megapixels and raises at 179. `images.opened` stops at 250.
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [8000, 10_000, 15_000, 20_000])
def test_too_many_pixels_get_413_from_the_header_alone(side):
    header = b"P6 %d %d 255\n" % (side, side)
    with pytest.raises(exceptions.RequestEntityTooLarge, match="limit of"):
        limits.check_pixels(limits.count_pixels(header), limits.FILE_PIXELS)


@pytest.mark.parametrize("content", [b"", b"junk"])
def test_an_unknown_format_gets_400(content):
    with pytest.raises(exceptions.BadRequest, match="Send a JPEG or a PNG"):
        limits.count_pixels(content)


def test_a_truncated_image_gets_400():
    with pytest.raises(exceptions.BadRequest, match="The image cannot be read"):
        limits.decode(encoded(noise(0))[:-200], Decoding(upright=True))


def test_exif_rotation_is_applied_only_if_asked_for():
    exif = Image.Exif()
    exif[0x0112] = 6
    image_file = encoded(noise(0), exif=exif)
    np.testing.assert_array_equal(limits.decode(image_file, Decoding(upright=False)), noise(0))
    np.testing.assert_array_equal(
        limits.decode(image_file, Decoding(upright=True)), np.rot90(noise(0), -1)
    )
