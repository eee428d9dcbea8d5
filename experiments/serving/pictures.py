"""Draws the answers to `:mask`, `:overlay` and `:preview`, which is all that the page shows."""

import base64
import io

import numpy as np
from PIL import Image
from werkzeug.exceptions import BadRequest

from naive_student.base.migrations import JsonObject
from naive_student.estimators.inference.predictor import Predictor
from naive_student.input_fns import records
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images

_MAX_JPEG_SIDE = 65_500


def preview(predictor: Predictor, image: np.ndarray) -> JsonObject:
    """Predicts on uint8 RGB [H, W, 3].

    Returns:
      'photo', as the model saw it, and 'shares': each class's share of the pixels, or a
      classifier's probabilities. With a mask, also 'mask' and 'colors', which is transparent on the
      background. Pictures are files in Base64: the photo a JPEG, and the others PNGs.
    """
    if max(image.shape) > _MAX_JPEG_SIDE:
        raise BadRequest(
            f"A side of {max(image.shape):,} pixels is more than the {_MAX_JPEG_SIDE:,} that this "
            "page can show. Use `naive-student predict`, or the route :mask."
        )
    prediction, classes = predictor.predict(image, labels_only=True), predictor.metadata.classes
    photo = _in_base64(Image.fromarray(image), "JPEG")
    if not predictor.output_type.HAS_MASK:
        return {"photo": photo, "shares": prediction["probabilities"].tolist()}
    labels = prediction["labels"]
    colors = Image.fromarray(segments.paint(segments.pack(prediction, classes), classes))
    clear = segments.clear_class(classes)
    if clear is not None:
        colors.putalpha(Image.fromarray(labels != clear))
    return {
        "photo": photo,
        "shares": [count / labels.size for count in records.count_pixels(labels, len(classes))],
        "mask": _in_base64(images.with_palette(labels, classes)),
        "colors": _in_base64(colors),
    }


def png(predictor: Predictor, image: np.ndarray, as_mask: bool) -> bytes:
    """Returns a palette PNG of class ids if `as_mask`, or else the image tinted by class."""
    if as_mask and not predictor.output_type.HAS_MASK:
        raise BadRequest("This model names one class an image. Use :overlay or :predict.")
    prediction, classes = predictor.predict(image, labels_only=True), predictor.metadata.classes
    if as_mask:
        return _encoded(images.with_palette(prediction["labels"], classes))
    return _encoded(Image.fromarray(predictor.output_type.overlay(image, prediction, classes)))


def _encoded(picture: Image.Image, file_format: str = "PNG") -> bytes:
    content = io.BytesIO()
    picture.save(content, file_format, compress_level=1, quality=92)
    return content.getvalue()


def _in_base64(picture: Image.Image, file_format: str = "PNG") -> str:
    return base64.b64encode(_encoded(picture, file_format)).decode()
