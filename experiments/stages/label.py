"""The teacher labels the unlabelled frames.

Each file is final once written, so a rerun carries on.
"""

from pathlib import Path
from typing import Any, Dict

import numpy as np

from naive_student import errors, files
from naive_student.estimators import predictor
from naive_student.experiments import pseudo_labels, rounds
from naive_student.experiments.stages.job import Context
from naive_student.input_fns import cache, images, prepare, records, spec

_FRAMES_BETWEEN_RECORDS = 100


def run(context: Context) -> Dict[str, Any]:
    data, folder, views = context.data, context.folder, context.plan.labeling
    name = str(context.job.teacher)
    task, teacher_folder = rounds.plan(name).round.task, context.run.round(name)
    teacher = predictor.Predictor(teacher_folder.saved_model, context.plan.runtime.session_config())
    covered = prepare.read_void_mask(Path(data.void_mask.image)) if data.void_mask else None

    def label(record: records.Record) -> None:
        image = np.asarray(cache.read_image(Path(record.image), data.upright))
        try:
            found = teacher.predict_from_views(image, task, views.scales, views.flip)
        except predictor.NotFinite:
            raise errors.RunError(
                f"The teacher {name} gives NaN or infinity on {record.name}, so it must not label. "
                f"Delete {teacher_folder.path}, and train it at a lower learning rate."
            ) from None
        if covered is not None:
            found["labels"][images.resize_labels(covered, record.size)] = spec.VOID
        pseudo_labels.write(folder, record.name, found, data.classes)

    for leftover in folder.path.glob(f"pseudo_*/**/.*{files.PARTIAL}"):
        files.remove(leftover)
    frames: Dict[str, Any] = {}
    for done, record in enumerate(data.unlabeled, 1):
        context.reporter.beat()
        frames[record.name] = pseudo_labels.entry(
            folder, record, len(data.classes), task.USES_INSTANCES
        )
        if frames[record.name] is None:
            label(record)
            frames[record.name] = pseudo_labels.entry(
                folder, record, len(data.classes), task.USES_INSTANCES
            )
            context.reporter.progress(done, len(data.unlabeled))
            if done % _FRAMES_BETWEEN_RECORDS == 0:
                context.save_record()
    pseudo_labels.save_index(folder, frames)
    pixels = np.sum([found["pixels"] for found in frames.values()], axis=0)
    return {"frames": len(frames), "pixels": pixels.tolist()}
