import io

import numpy as np
import pytest
import tifffile
from helpers import noise
from werkzeug import exceptions

from naive_student.experiments.serving import limits
from naive_student.input_fns.decoding import Decoding


def tiff_of(values, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, values, photometric="minisblack", **options)
    return content.getvalue()


def test_an_upload_gets_the_models_bands_and_range():
    bands = np.dstack([noise(0), noise(1)])
    image_file = tiff_of(bands.astype(np.int16) * 4 - 512, planarconfig="contig")
    assert limits.count_pixels(image_file) == 24 * 32
    decoded = limits.decode(image_file, Decoding(True, [3, 4, 5], (-512, 512)))
    np.testing.assert_array_equal(decoded, noise(1))


def test_a_stack_gets_400():
    with pytest.raises(exceptions.BadRequest, match="a stack of 2 pages"):
        limits.count_pixels(tiff_of(np.zeros((2, 24, 32), np.uint8)))
