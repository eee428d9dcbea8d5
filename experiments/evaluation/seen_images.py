"""Finds the images that an exported model has trained on, so that they give it no score."""

import contextlib
import dataclasses
from pathlib import Path
from typing import List, Optional, Sequence, Set

from naive_student import errors, files
from naive_student.experiments.store import training_images
from naive_student.input_fns import records
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.preparation import inspection, labeled_images, splitting
from naive_student.input_fns.preparation.inspection import Inspected


def among(
    items: Sequence[Inspected],
    saved_model: Path,
    class_names: Sequence[str],
    decoding: Decoding,
    companions: Sequence[Inspected] = (),
) -> Set[int]:
    """Returns the indices of the images that a model has seen, or has seen a copy or a repeat of.

    An export holds only digests. So a copy with other pixels is found only if its original is at
    hand: in the model's run, or among the images given.

    Args:
      items: Labelled images.
      saved_model: The model's folder.
      class_names: Those that the images' labels index.
      decoding: How the images are read.
      companions: More images, of which the model may have seen some.
    """
    trained_on = training_images.read(saved_model)
    if trained_on is None or not items:
        return set()
    digests = {*trained_on.train.values(), *trained_on.pictures}

    def is_listed(item: Inspected) -> bool:
        return not digests.isdisjoint([item.record.digest, item.record.picture])

    originals = list(filter(is_listed, [*items, *companions]))
    data = training_images.data_of_run(saved_model)
    if data:
        at_hand = {item.record.digest for item in originals}
        has_same_ids = data.class_names == list(class_names)
        for record in data.train:
            if record.digest not in at_hand:
                originals += filter(None, [_if_unchanged(record, data.decoding, has_same_ids)])
    others = [index for index, item in enumerate(items) if not is_listed(item)]
    repeats = splitting.repeated_among(originals, [items[index] for index in others], decoding)
    unseen = {index for position, index in enumerate(others) if position not in repeats}
    return set(range(len(items))) - unseen


def inspected(labeled: Sequence[records.Record], decoding: Decoding) -> List[Inspected]:
    """Returns the records with their images' thumbnails."""
    return [
        inspection.inspect_image(record.name, Path(record.image), decoding)._replace(record=record)
        for record in labeled
    ]


def _if_unchanged(
    record: records.Record, decoding: Decoding, with_label: bool
) -> Optional[Inspected]:
    """Returns a run's training image, unless its file has gone or now holds another picture."""
    if not (with_label and Path(str(record.label)).exists()):
        record = dataclasses.replace(record, label=None)
    with contextlib.suppress(errors.InputError, OSError):
        (item,) = inspected([record], decoding)
        is_shrunk_copy = files.cache_dir() in Path(record.image).parents
        if is_shrunk_copy or record.picture in (None, labeled_images.picture_of(item)):
            return item
    return None
