"""Decodes an image file inside an export's graph, to the pixels that training would have read."""

from typing import Any

from naive_student.base.compat import tf

MAX_PIXELS = 50_000_000  # Of one image that the graph is given.
_HEADER_BYTES = 1 << 17  # EXIF data has at most 64 KB, and comes early.
_ORIENTATION_TAG, _ENTRY_BYTES = 0x0112, 12


def within_limit(value: tf.Tensor, size: tf.Tensor, scale: Any = 1.0) -> tf.Tensor:
    """Returns `value` once an image of that (height, width) has proved small enough."""
    pixels = tf.reduce_prod(tf.cast(size, tf.float32)) * tf.maximum(scale * scale, 1.0)
    message = f"An image has over {MAX_PIXELS:,} pixels. Shrink it, or cut it into tiles."
    # The plain op, as tf.Assert wraps itself in a branch, which converters trip over.
    check = tf.raw_ops.Assert(condition=pixels <= MAX_PIXELS, data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(value)


def decode(content: tf.Tensor, upright: bool) -> tf.Tensor:
    """Returns uint8 RGB [H, W, 3], turned by any EXIF orientation if it is to be `upright`.

    It checks the size in the header first, as a small file may decode to gigabytes.
    """

    def jpeg() -> tf.Tensor:
        checked = within_limit(content, tf.image.extract_jpeg_shape(content)[:2])
        # This method gives Pillow's pixels, which the model was trained on. The default does not.
        return tf.image.decode_jpeg(checked, 3, dct_method="INTEGER_ACCURATE")

    def png() -> tf.Tensor:
        header = tf.strings.substr(tf.strings.join([content, bytes(24)]), 0, 24)
        size = tf.io.decode_raw(tf.strings.substr(header, 16, 8), tf.int32, little_endian=False)
        # The op also takes other formats, such as a GIF of one frame.
        is_png = tf.equal(tf.strings.substr(header, 1, 3), "PNG")
        return tf.image.decode_png(within_limit(content, size * tf.cast(is_png, tf.int32)), 3)

    image = tf.cond(tf.image.is_jpeg(content), jpeg, png)
    if upright:
        # The orientations 2 to 8 are: mirrored, turned, flipped, and those four transposed.
        turn = _orientation(content) - 1
        image = tf.cond(turn >= 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
        is_flipped = [turn % 4 >= 2, (turn + 1) % 4 >= 2]
        image = tf.reverse(image, tf.boolean_mask([0, 1], is_flipped))
    image.set_shape([None, None, 3])
    return image


def _orientation(content: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF orientation, from 1 to 8. It is 1 for a file with none."""
    header = tf.strings.substr(tf.strings.join([content, bytes(16)]), 0, _HEADER_BYTES)
    data = tf.cast(tf.io.decode_raw(header, tf.uint8), tf.int32)

    def ends_of(marker: bytes) -> tf.Tensor:
        matches = [tf.equal(data[i : i - 8], letter) for i, letter in enumerate(marker)]
        return tf.cast(tf.where(tf.reduce_all(matches, axis=0))[:, 0], tf.int32) + len(marker)

    # A TIFF header follows each: a JPEG's APP1 segment, and a PNG's chunk.
    markers = tf.cond(
        tf.image.is_jpeg(content), lambda: ends_of(b"Exif\0\0"), lambda: ends_of(b"eXIf")
    )
    start = tf.concat([markers, [0]], 0)[0]

    def number(offset: Any) -> tf.Tensor:
        """Reads 16 bits, in the header's byte order."""
        place = tf.clip_by_value(start + offset, 0, tf.size(data) - 2)
        first, second = tf.gather(data, place), tf.gather(data, place + 1)
        is_little_endian = tf.cast(tf.equal(data[start], ord("I")), tf.int32)
        return first * 256 + second + 255 * (second - first) * is_little_endian

    directory = number(4) + number(6)  # Of its 32 bits, one half is 0.
    entries = directory + 2 + _ENTRY_BYTES * tf.range(number(directory) * tf.sign(start))
    values = number(entries + 8)
    is_valid = tf.equal(number(entries), _ORIENTATION_TAG) & (values >= 1) & (values <= 8)
    return tf.concat([tf.boolean_mask(values, is_valid), [1]], 0)[0]
