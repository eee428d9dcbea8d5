"""Keeps a run from being scored on images that its warm starts from outside have trained on."""

import dataclasses
from pathlib import Path
from typing import List, Mapping, Sequence

from naive_student import errors
from naive_student.experiments.evaluation import seen_images
from naive_student.experiments.store import training_images
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings


def without_leaks(
    data: records.Data, checkpoints: Mapping[str, Path], findings: Findings
) -> records.Data:
    """Takes the images that those models have seen out of the folds. They are still trained on.

    Args:
      data: The run's.
      checkpoints: The prefix of each warm start, by the value of `Round.warm_start_from`.
      findings: Is told which images give no score.

    Raises:
      InputError: If a model has seen a validation or a test image, or the images of every fold.
    """
    for name, prefix in checkpoints.items():
        saved_model = RoundDir(prefix.parent).saved_model
        trained_on = training_images.read(saved_model)
        if trained_on is None:
            continue
        for split in ("val", "test"):
            seen = _seen_among(getattr(data, split), saved_model, data)
            if seen:
                raise errors.InputError(
                    f"Round.warm_start_from: {name} has trained on {len(seen)} of this run's "
                    f"{split} images ({errors.short_list(seen)}), so their scores would read too "
                    "high. Start from 'pretrained', or score other images: --previous_run keeps an "
                    "earlier run's held-out split."
                )
        seen = _seen_among(data.scored, saved_model, data) if data.folds else []
        if seen and len(seen) == len(data.scored):
            raise errors.InputError(
                f"Round.warm_start_from: {name} has trained on every image that cross-validation "
                "would score. Start from 'pretrained', or add labels that it has not seen."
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
    items = seen_images.inspected(scored, data.decoding)
    indices = seen_images.among(items, saved_model, data.class_names, data.decoding)
    return [scored[index].name for index in sorted(indices)]


def _without_scoring(data: records.Data, names: Sequence[str]) -> records.Data:
    unscored, folds, gaps = set(names), [], []
    for index, fold in enumerate(data.folds):
        if not unscored.issuperset(fold):
            folds.append([name for name in fold if name not in unscored])
            gaps.append(data.gaps[index] if data.gaps else [])
    return dataclasses.replace(data, folds=folds, gaps=gaps if any(gaps) else ())
