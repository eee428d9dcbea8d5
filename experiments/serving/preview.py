"""Builds the answer to `:preview`: all that the server's page shows for one photo."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from naive_student.base.migrations import JsonObject
from naive_student.estimators.inference.predictor import Predictor
from naive_student.input_fns import records
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images


def of_image(predictor: Predictor, image: np.ndarray) -> JsonObject:
    """Predicts on uint8 RGB [H, W, 3].

    Returns:
      'photo', as the model saw it, and 'shares': each class's share of the pixels, or a
      classifier's probabilities. With a mask, also 'mask' and 'colors', which is transparent on the
      background. Pictures are files in Base64: the photo a JPEG, and the others PNGs.
    """
    prediction, classes = predictor.predict(image, labels_only=True), predictor.metadata.classes
    photo = _file(Image.fromarray(image), "JPEG", quality=92)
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
        "mask": _file(images.with_palette(labels, classes), "PNG", compress_level=1),
        "colors": _file(colors, "PNG", compress_level=1),
    }


def _file(picture: Image.Image, file_format: str, **options: Any) -> str:
    content = io.BytesIO()
    picture.save(content, file_format, **options)
    return base64.b64encode(content.getvalue()).decode()
