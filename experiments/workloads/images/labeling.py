"""The teacher labels the unlabelled frames.

Each file is final once written, so a rerun carries on, with any number of workers.
"""

from pathlib import Path
from typing import Any, Dict

import numpy as np

from naive_student import errors, files
from naive_student.estimators.inference import predictor
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning import planner
from naive_student.experiments.store import pseudo_labels
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import masks, soft_labels
from naive_student.input_fns.media import cache, images

_FRAMES_BETWEEN_RECORDS = 100


def run(context: Context) -> Dict[str, Any]:
    data, folder, options = context.data, context.folder, context.plan.labeling
    names = context.job.teachers
    task = planner.plan(names[0]).round.task
    teacher, *others = (
        context.plan.runtime.load_model(context.run.round(name).saved_model) for name in names
    )
    covered = masks.void_pixels(data)
    soft = context.plan.method.reads_stored_scores
    least = np.zeros(spec.VOID + 1, np.float32)
    least[: len(data.classes)] = options.thresholds(data.class_names)

    def label(record: records.Record) -> Dict[str, Any]:
        image = np.asarray(cache.read_image(Path(record.image), data.upright))
        try:
            found = teacher.predict_from_views(
                image, task, options.scales, options.flip, others, soft
            )
        except predictor.NotFinite:
            raise errors.RunError(
                f"The teacher {' or '.join(names)} gives NaN or infinity on {record.name}, so it "
                f"must not label. Delete {context.run.round(names[0]).path}, and train it at a "
                "lower learning rate."
            ) from None
        if soft:
            soft_labels.write(
                pseudo_labels.scores_path(folder, record.name), found["probabilities"]
            )
        sure = found["confidence"] >= least[found["labels"]]
        # A class for the whole image fills the map.
        found["labels"] = np.full(record.size, np.where(sure, found["labels"], spec.VOID), np.uint8)
        if covered.any():
            found["labels"][images.resize_labels(covered, record.size)] = spec.VOID
        return pseudo_labels.write(folder, record.name, found, data.classes)

    team, shard = context.team, context.team.shard(data.unlabeled)
    frames: Dict[str, Any] = {}
    for done, record in enumerate(shard, 1):
        context.reporter.beat()
        frames[record.name] = pseudo_labels.entry(
            folder, record, len(data.classes), task.USES_INSTANCES
        )
        if frames[record.name] is None or (
            soft and pseudo_labels.read_scores(folder, record) is None
        ):
            frames[record.name] = label(record)
            context.reporter.progress(done * len(data.unlabeled) // len(shard), len(data.unlabeled))
            if done % _FRAMES_BETWEEN_RECORDS == 0:
                context.save_record()
    if not team.is_chief:
        team.post("frames", frames)
        return {}
    for theirs in team.gather("frames", team.others):
        frames.update(theirs)
    frames = {record.name: frames[record.name] for record in data.unlabeled}
    files.remove_partial_files(folder.path, "pseudo_*/**")
    pseudo_labels.save_index(folder, frames)
    pixels = np.sum([found["pixels"] for found in frames.values()], axis=0)
    return {"frames": len(frames), "pixels": pixels.tolist()}
