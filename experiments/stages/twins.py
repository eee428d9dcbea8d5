"""The twins stage: trains a round again without each fold of the labels, so that it can be scored.

A twin's teachers and warm start are their own rounds' twins for the same fold. So nothing that it
learns from has seen the labels that it is scored on. Workers take whole twins.
"""

import dataclasses
import time
from pathlib import Path
from typing import Optional

from naive_student.estimators.training import checkpoints
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.ipc.rendezvous import Role, Topic
from naive_student.experiments.stages.trainer import Trainer
from naive_student.experiments.store import fingerprints, run_dir
from naive_student.experiments.store.stage_records import (
    LabelRecord,
    StageRecord,
    TrainRecord,
    TwinsResult,
)
from naive_student.experiments.workloads.base import Workload

_START = "start.ckpt"
_DONE: Topic[bool] = Topic("twins_done", bool)


def run(context: Context, workload: Workload) -> Optional[TwinsResult]:
    """Trains or resumes this worker's share of the twins. Only the chief has a result."""
    count = context.fingerprint[fingerprints.TWIN_COUNT]
    twins = [_Twin(context, workload.of_twin(fold), fold) for fold in range(count)]
    for twin in context.role.shard(twins):
        twin.train()
        context.save_record()
    context.rendezvous.post(_DONE, True)
    if not context.role.is_chief:
        return None
    context.rendezvous.gather(_DONE, context.role.peers)
    return TwinsResult([checkpoints.digest(twin.folder.weights) for twin in twins])


class _Twin:
    def __init__(self, of_round: Context, workload: Workload, fold: int) -> None:
        self._of_round, self._workload, self._fold = of_round, workload, fold
        self._name = run_dir.twin_name(of_round.plan.name, fold)
        self.folder = of_round.run.round(self._name)
        title = f"{of_round.plan.name}, twin {fold + 1}"
        self._plan = dataclasses.replace(of_round.plan, name=title, twins=0, is_twin=True)

    def train(self) -> None:
        result = self.folder.train_result()
        if result is None or result.digest != checkpoints.digest(self.folder.weights):
            if self._of_round.job.teachers and not self._has_labels():
                labeling = self._context(LabelRecord({}))
                labeling.save_record(self._workload.label(labeling))
            training = self._context(TrainRecord({}), self._warm_start())
            training.save_record(Trainer(training, self._workload.training_setup(training)).run())
        checkpoints.prune(self.folder.path, keep=())
        checkpoints.remove(self.folder.path / _START)
        self._workload.remove_labels(self.folder)

    def _has_labels(self) -> bool:
        is_done = self.folder.label_result() is not None
        return is_done and self._workload.labels_are_intact(self._plan, self.folder)

    def _context(self, record: StageRecord, warm_start: Optional[Path] = None) -> Context:
        job = self._of_round.job
        job = dataclasses.replace(
            job,
            stage=record.STAGE,
            round=self._name,
            teachers=[run_dir.twin_name(name, self._fold) for name in job.teachers],
            warm_start=warm_start,
            role=Role(),
        )
        self.folder.write_record(record)
        return Context(job, self._plan, self._of_round.reporter, time.monotonic())

    def _warm_start(self) -> Optional[Path]:
        """For another round's weights, returns those of its twin."""
        run, record = self._of_round.run, self._of_round.folder.read_record(TrainRecord)
        source = record.warm_start_from if record else None
        if source is None or source not in run.round_names():
            return self._of_round.job.warm_start
        # A twin keeps no frozen backbone, as that is its round's.
        weights = checkpoints.read(run.round(source).weights)
        weights.update(checkpoints.read(run.round(run_dir.twin_name(source, self._fold)).weights))
        checkpoints.write(self.folder.path / _START, weights)
        return self.folder.path / _START
