"""Lets a head on frozen features learn from strokes, which alone would teach it far too little.

A `StrokeModel` is solved on the round's own training images, so a fold model's has not seen its
fold. The network gets its linear layer, and the labels get its guess for their void pixels.
"""

import dataclasses
import hashlib
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple

import numpy as np

from naive_student.base import files
from naive_student.estimators import strokes
from naive_student.estimators.networks import network
from naive_student.input_fns import records, spec
from naive_student.input_fns.loading import batches
from naive_student.input_fns.media import cache

# From the solved scores to logits. With less, the head would sharpen them by any colour that fits.
_LOGIT_SCALE = 20.0


class Solution(NamedTuple):
    """The training records with their labels filled in, and the layer's values by variable."""

    train: List[records.Record]
    first_values: Dict[str, np.ndarray]


def solve(
    data: records.Data, head: str, features: batches.FeatureSource, heartbeat: Callable[[], None]
) -> Solution:
    """Takes sparse data, and the name of the head that has a solved layer."""

    def view_of(record: records.Record) -> strokes.View:
        heartbeat()
        image = np.asarray(cache.read_image(Path(record.image), data.decoding))
        return strokes.View(image, features.compute(image, 1.0))

    def labels_of(record: records.Record) -> np.ndarray:
        return cache.read_labels(Path(str(record.label)))

    # Accepted guesses would outweigh the strokes that correct them.
    drawn = [record.as_drawn() for record in data.train if any(record.as_drawn().pixels)]
    drawn = drawn or list(data.train)
    quota = strokes.samples_per_image(len(drawn))
    samples = [view_of(record).samples(labels_of(record)).at_most(quota) for record in drawn]
    model, filled = strokes.StrokeModel(samples, range(len(data.classes))), []
    for record in data.train:
        labels, view = labels_of(record), view_of(record)
        labels = np.where(labels == spec.VOID, model.guess(view).labels, labels)
        key = files.digest_of("filled", hashlib.sha256(labels.data).hexdigest())
        path = cache.pixels_path(key, record.size, is_label=True)
        cache.write_pixels(path, labels)
        pixels = records.count_pixels(labels, len(data.classes))
        filled.append(dataclasses.replace(record, label=str(path), pixels=pixels))
    own_kernel, own_bias = model.token_layer(view.tokens.shape[2])
    kernel = np.zeros((1, 1, len(own_kernel), len(data.classes)), np.float32)
    bias = np.zeros(len(data.classes), np.float32)
    kernel[..., model.class_ids], bias[model.class_ids] = own_kernel, own_bias
    scope = f"{network.HEADS}/{head}/{network.SOLVED}"
    values = {f"{scope}/kernel": kernel, f"{scope}/bias": bias}
    return Solution(filled, {name: _LOGIT_SCALE * value for name, value in values.items()})
