"""The teacher labels the unlabelled frames.

Each file is final once written, so a rerun carries on.
"""

from pathlib import Path
from typing import Any, Dict

import numpy as np

from naive_student import errors, files
from naive_student.estimators import predictor
from naive_student.experiments import pseudo_labels
from naive_student.experiments.stages.job import Context
from naive_student.input_fns import cache, images, prepare, records, spec

_FRAMES_BETWEEN_RECORDS = 100


def run(context: Context) -> Dict[str, Any]:
    data, plan, folder = context.data, context.plan, context.folder
    teacher_folder = context.run.round(str(context.job.teacher))
    teacher = predictor.Predictor(teacher_folder.saved_model, plan.runtime.session_config())
    covered = prepare.read_void_mask(Path(data.void_mask.image)) if data.void_mask else None
    for leftover in folder.pseudo_labels.rglob(f".*{files.PARTIAL}"):
        files.remove(leftover)
    frames, pixels = {}, np.zeros(len(data.classes), np.int64)
    for done, record in enumerate(data.unlabeled, 1):
        context.reporter.beat()
        path = pseudo_labels.path_of(folder, record.name)
        labels = pseudo_labels.read(folder, record)
        if labels is None:
            image = np.asarray(cache.read_image(Path(record.image), data.upright))
            try:
                labels = teacher.pseudo_labels(
                    image, plan.round.task, plan.labeling.scales, plan.labeling.flip
                )
            except predictor.NotFinite:
                raise errors.RunError(
                    f"The teacher {context.job.teacher} gives NaN or infinity on {record.name}, "
                    f"so it must not label. Delete {teacher_folder.path}, and train it at a lower "
                    "learning rate."
                ) from None
            if covered is not None:
                labels[images.resize_labels(covered, record.size)] = spec.VOID
            images.write_labels(path, labels, data.classes)
            context.reporter.progress(done, len(data.unlabeled))
            if done % _FRAMES_BETWEEN_RECORDS == 0:
                context.save_record()
        counts = records.count_pixels(labels, len(data.classes))
        frames[record.name] = {"digest": files.digest_files([path]), "pixels": counts}
        pixels += counts
    pseudo_labels.save_index(folder, frames)
    return {"frames": len(frames), "pixels": pixels.tolist()}
