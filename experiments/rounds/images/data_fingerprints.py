"""What each stage's result depends on in an image data set, and how that data has changed."""

import dataclasses
from typing import Dict

from naive_student.base import errors, files
from naive_student.estimators.networks import network
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import base
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.input_fns import records
from naive_student.input_fns.options import DatasetOptions

_RETRAINING_KEYS = "train_data", "val_data", fingerprints.UNLABELED_DATA, "classes", "things"


def _of_parts(data: records.Data, *parts: str) -> stage_records.Fingerprint:
    digests = {f"{part}_data": files.digest_of(list(data.digests(part).items())) for part in parts}
    return {"classes": data.class_names, "working_size": data.working_size, **digests}


def _of_unlabeled_frames(data: records.Data) -> stage_records.Fingerprint:
    return {**_of_parts(data, "unlabeled"), "void_mask": data.void_mask and data.void_mask.digest}


def _of_labeling(plan: Plan, data: records.Data) -> stage_records.Fingerprint:
    fingerprint = {**fingerprints.of_settings(plan.labeling), **_of_unlabeled_frames(data)}
    if len(data.earlier_frames) == plan.labeling.max_frames:
        fingerprint["earlier_frames"] = files.digest_of(list(data.earlier_frames))
    if plan.method.reads_stored_scores:
        fingerprint["stored_probabilities"] = True
    return fingerprint


def _of_training(plan: Plan, data: records.Data) -> stage_records.Fingerprint:
    fingerprint = {**fingerprints.of_training(plan), **_of_parts(data, "train", "val")}
    if fingerprints.has_plug_in(plan):  # Its dataclasses are among the settings above.
        fingerprint.update(fingerprints.of_plug_ins(plan, with_dataclasses=False))
    fingerprint["augment.crop_size"] = plan.crop_size(data)
    if data.is_sparse:
        fingerprint["sparse_labels"] = True
    if plan.round.task.USES_INSTANCES:
        fingerprint["things"] = data.thing_names
    if plan.method.READS_UNLABELED:
        fingerprint.update(_of_unlabeled_frames(data))
    if plan.round.teacher:
        fingerprint.update(_of_labeling(plan, data))
    return fingerprint


def of_stage(stage: str, plan: Plan, data: records.Data) -> stage_records.Fingerprint:
    """Does what `Workload.fingerprint` does."""
    if stage == stage_records.LABEL:
        return _of_labeling(plan, data)
    if stage == stage_records.TRAIN:
        return _of_training(plan, data)
    if stage == stage_records.CROSS_VALIDATION:
        folds = [list(names) for names in [*data.folds, *data.gaps]]
        return {fingerprints.FOLDS: files.digest_of(folds)}
    scored = ("val", "test") if stage == stage_records.SCORE else ()
    colors = [list(entry.color) for entry in data.classes]
    return {**_of_parts(data, *scored), "class_colors": colors}


def has_same_split_settings(stored_config: str) -> bool:
    """Whether a run's flat gin text asks for the folds or the share that gin does now."""
    stored = dict(line.partition(" = ")[::2] for line in stored_config.splitlines())
    return all(
        stored.get(f"{group.gin_name()}.{name}", repr(getattr(type(group), name)))
        == repr(getattr(group, name))
        for group, names in (
            (DatasetOptions(), ("folds", "fold", "val_fraction")),
            (rounds.Experiment(), ("twin_folds",)),
        )
        for name in names
    )


def as_stored(before: records.Data, now: records.Data) -> records.Data:
    """Undoes the differences from a run's stored data that must not stop it from resuming.

    Unlabelled frames are named after their folder, so the same frames from a renamed one take their
    earlier names and order, which the pseudo-labels and the batches depend on.
    """
    now = now.with_digests_from(before)
    by_digest = {record.digest: record for record in now.unlabeled}
    digests = [sorted(record.digest for record in data.unlabeled) for data in (before, now)]
    if digests[0] != digests[1]:
        return now
    frames = [dataclasses.replace(by_digest[old.digest], name=old.name) for old in before.unlabeled]
    return dataclasses.replace(now, unlabeled=frames)


def compare(before: records.Data, now: records.Data) -> base.DataChanges:
    """Says which images were added, removed or changed, and what that means for the old model."""
    descriptions = {
        f"{part}_data": _describe(before.digests(part), now.digests(part)) for part in records.PARTS
    }
    descriptions["void_mask"] = fingerprints.DIFFERS
    skip = [] if before.class_names == now.class_names else [network.HEADS]
    return base.DataChanges(descriptions, _RETRAINING_KEYS, skip)


def describe_labels(before: records.Data, now: records.Data) -> str:
    """Says which labelled images were added, removed or changed, in whatever split."""
    old, new = (
        {
            name: digest
            for part in ("test", "val", "train")
            for name, digest in data.digests(part).items()
        }
        for data in (before, now)
    )
    return "the same" if old == new else _describe(old, new)


def _describe(old_digests: Dict[str, str], new_digests: Dict[str, str]) -> str:
    names_by_change = {
        "added": [name for name in new_digests if name not in old_digests],
        "removed": [name for name in old_digests if name not in new_digests],
        "changed": [name for name, new in new_digests.items() if old_digests.get(name, new) != new],
    }
    phrases = [
        f"{len(names)} {change} ({errors.short_list(names, 3)})"
        for change, names in names_by_change.items()
        if names
    ]
    return "; ".join(phrases) or fingerprints.DIFFERS
