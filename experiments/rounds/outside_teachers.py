"""Finds the teachers that are no rounds of the run itself, and copies them into it.

With its own copy, a run needs the original no longer, and every node of a cluster sees it.
"""

import shutil
from pathlib import Path
from typing import Dict, Optional, Sequence

from naive_student.base import errors, files
from naive_student.estimators.inference import export
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import fingerprints, models
from naive_student.experiments.store.run_dir import RunDir


def find(plans: Sequence[Plan], run: Optional[RunDir] = None) -> Dict[str, Path]:
    """Returns each one's SavedModel, by its name in `Round.teacher`, or raises InputError."""
    found, own = {}, [rounds.BEST, *(plan.name for plan in plans)]
    for plan in plans:
        for name in (name for name in plan.round.teachers if name not in own):
            path = Path(name).expanduser()
            digests = run.round(plan.name).teacher_digests() if run else {}
            if run and not path.exists() and fingerprints.stored_name(name) in digests:
                path = run.outside_teacher(digests[fingerprints.stored_name(name)]).path
            try:
                saved_model = models.locate(path)
                run_and_round = models.run_of(saved_model)
                if run_and_round:  # A run knows whether its export is damaged.
                    models.locate(run_and_round[0].path, run_and_round[1])
            except errors.InputError as error:
                cause = error.text.replace("--model: ", "")
                raise errors.InputError(f"Round {plan.name}: Round.teacher: {cause}") from error
            found[name] = saved_model.absolute()
    return found


def copy_into(run: RunDir, saved_model: Path, digest: str) -> None:
    """Makes the run's copy of an export with this digest, unless that is there and intact."""
    copy = run.outside_teacher(digest).saved_model
    if export.digest(copy) != digest:
        with files.replacing(copy) as temporary:
            shutil.copytree(saved_model, temporary)
