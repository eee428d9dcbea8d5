"""Chooses the `Workload` that a configuration, a run or an export is for. No other place does."""

from pathlib import Path
from typing import Dict, Type

from naive_student.estimators.custom import exports
from naive_student.experiments.planning import workload_options
from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.base import Workload
from naive_student.experiments.rounds.custom.workload import CustomWorkload
from naive_student.experiments.rounds.images.workload import ImageWorkload
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir

_BY_IS_CUSTOM: Dict[bool, Type[Workload]] = {False: ImageWorkload, True: CustomWorkload}


def of_config(config: Config) -> Type[Workload]:
    """Returns the kind that some gin settings ask for."""
    return _BY_IS_CUSTOM[workload_options.is_bound_in(config.text)]


def of_run(run: RunDir) -> Type[Workload]:
    """Returns the kind that a run has stored."""
    return _BY_IS_CUSTOM[run.workload.exists()]


def of_model(model: Path) -> Type[Workload]:
    """Returns the kind of a run, or of any export that --model may name."""
    if RunDir(model).marker.exists():
        return of_run(RunDir(model))
    return _BY_IS_CUSTOM[exports.is_export(models.locate(model))]
