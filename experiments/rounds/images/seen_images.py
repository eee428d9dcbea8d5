"""Keeps a run from being scored on images that its sources from outside have trained on."""

import contextlib
import dataclasses
from pathlib import Path
from typing import List, Mapping, Optional, Sequence, Set

from naive_student.base import errors, files
from naive_student.experiments.store import training_images
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import inspection, labeled_images, splitting


def among(
    items: Sequence[inspection.Inspected],
    saved_model: Path,
    class_names: Sequence[str],
    decoding: Decoding,
    companions: Sequence[inspection.Inspected] = (),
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

    def is_listed(item: inspection.Inspected) -> bool:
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


def inspected(labeled: Sequence[records.Record], decoding: Decoding) -> List[inspection.Inspected]:
    """Returns the records with their images' thumbnails."""
    return [
        inspection.inspect_image(record.name, Path(record.image), decoding)._replace(record=record)
        for record in labeled
    ]


def _if_unchanged(
    record: records.Record, decoding: Decoding, with_label: bool
) -> Optional[inspection.Inspected]:
    """Returns a run's training image, unless its file has gone or now holds another picture."""
    if not (with_label and Path(str(record.label)).exists()):
        record = dataclasses.replace(record, label=None)
    with contextlib.suppress(errors.InputError, OSError):
        (item,) = inspected([record], decoding)
        is_shrunk_copy = files.cache_dir() in Path(record.image).parents
        if is_shrunk_copy or record.picture in (None, labeled_images.picture_of(item)):
            return item
    return None


def without_leaks(
    data: records.Data, setting: str, saved_models: Mapping[str, Path], findings: Findings
) -> records.Data:
    """Takes the images that those models have seen out of the folds. They are still trained on.

    Args:
      data: The run's.
      setting: 'Round.warm_start_from' or 'Round.teacher'.
      saved_models: The export of each model from outside the run, by that setting's value.
      findings: Is told which images give no score.

    Raises:
      InputError: If a model has seen a validation or a test image, or the images of every fold.
    """
    for name, saved_model in saved_models.items():
        trained_on = training_images.read(saved_model)
        if trained_on is None:
            continue
        for split in ("val", "test"):
            seen = _seen_among(getattr(data, split), saved_model, data)
            if seen:
                raise errors.InputError(
                    f"{setting}: {name} has trained on {len(seen)} of this run's "
                    f"{split} images ({errors.short_list(seen)}), so their scores would read too "
                    "high. Do without that model, or score other images: --previous_run keeps an "
                    "earlier run's held-out split."
                )
        seen = _seen_among(data.scored, saved_model, data) if data.folds else []
        if seen and len(seen) == len(data.scored):
            raise errors.InputError(
                f"{setting}: {name} has trained on every image that cross-validation "
                "would score. Do without that model, or add labels that it has not seen."
            )
        if seen:
            data = _without_scoring(data, seen)
            findings.notes.append(
                f"{name} has trained on {len(seen)} of the labels ({errors.short_list(seen)}), so "
                f"only the other {len(data.scored)} are scored."
            )
        pictures = sorted({*data.inherited_pictures, *trained_on.pictures})
        data = dataclasses.replace(data, inherited_pictures=pictures)
    return data


def has_seen_scored_images(run: RunDir, data: records.Data) -> bool:
    """Whether a run's models have trained on any image that gives the data's scores."""
    saved_model = run.round(run.round_names()[0]).saved_model
    return bool(_seen_among([*data.scored, *data.test], saved_model, data))


def _seen_among(
    scored: Sequence[records.Record], saved_model: Path, data: records.Data
) -> List[str]:
    items = inspected(scored, data.decoding)
    indices = among(items, saved_model, data.class_names, data.decoding)
    return [scored[index].name for index in sorted(indices)]


def _without_scoring(data: records.Data, names: Sequence[str]) -> records.Data:
    unscored, folds, gaps = set(names), [], []
    for index, fold in enumerate(data.folds):
        if not unscored.issuperset(fold):
            folds.append([name for name in fold if name not in unscored])
            gaps.append(data.gaps[index] if data.gaps else [])
    return dataclasses.replace(data, folds=folds, gaps=gaps if any(gaps) else ())
