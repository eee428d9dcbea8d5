"""The main loop of `train`: goes through the rounds, and launches whatever is not done yet.

A round is one model. Its stages each have their own process: label, train, twins and score.
"""

import dataclasses
import os
from pathlib import Path
from typing import Callable, Mapping, Optional, Sequence, Union

from naive_student import errors, files, serialization
from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch import supervisor
from naive_student.experiments.launch.launchers import Launcher
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import changes, fingerprints, models, run_dir, stage_records
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, ScoreResult, TrainResult
from naive_student.experiments.training import model_selection, next_records
from naive_student.experiments.training.initial_weights import InitialWeights
from naive_student.experiments.training.model_selection import ModelSelection
from naive_student.experiments.training.resume import ResumeCheck
from naive_student.experiments.workloads.base import Workload
from naive_student.hooks import saver
from naive_student.output_folders import RunOutputs


@dataclasses.dataclass
class Runner:
    """The parent process's side of a run. It opens no TensorFlow session.

    Attributes:
      run: The run directory.
      outputs: Writes the files in it that a user may have edited.
      config: Is handed to each stage.
      workload: The model and the data.
      resume_check: Is asked again at each round, once its teachers are known.
      launcher: Starts the stages' processes.
      console: For messages.
      on_results: Called whenever results.json has been written.
    """

    run: RunDir
    outputs: RunOutputs
    config: Config
    workload: Workload
    resume_check: ResumeCheck
    launcher: Launcher
    console: Console
    on_results: Callable[[], None]

    def run_rounds(
        self, plans: Sequence[Plan], external_weights: Mapping[str, InitialWeights]
    ) -> Results:
        """Runs or resumes every round.

        Args:
          plans: All rounds, in order.
          external_weights: By round, the initial weights that come from outside the run.
        """
        self._selection = selection = ModelSelection(rounds.Experiment())
        self._last_student: Optional[RoundDir] = None
        for plan in plans:
            folder = self.run.round(plan.name)
            skip_reason = None if folder.train_result() else selection.skip_reason(plan)
            if skip_reason:
                self.console.say(f"{plan.name}: skipped, as {skip_reason}.")
                continue
            self._has_launched = False
            self._run_round(plan, external_weights.get(plan.name) or self._weights_from_round(plan))
            previous_best, result = selection.best, selection.add(plan, folder)
            if not self._has_launched:
                self.console.say(f"{plan.name}: already done.")
            else:
                for line in model_selection.describe(result, plan, previous_best):
                    self.console.say(f"{plan.name}: {line}.")
        self._publish()
        return selection.results()

    def _run_round(self, plan: Plan, weights: Optional[InitialWeights]) -> None:
        folder = self.run.round(plan.name)
        teachers = [self._selection.resolve(name) for name in plan.round.teachers]
        join = fingerprints.TEACHER_SEPARATOR.join
        of_teachers = {
            fingerprints.TEACHER: join(teachers) or None,
            fingerprints.TEACHER_WEIGHTS: join(map(self._weights_digest, teachers)) or None,
        }
        fingerprint = {
            **self.workload.fingerprint(stage_records.TRAIN, plan),
            **of_teachers,
            fingerprints.INITIAL_WEIGHTS: weights and weights.digest,
        }
        self.resume_check.check_round(plan, fingerprint)

        if not self._is_intact(
            folder.train_result(), checkpoints.digest(folder.weights), folder.weights
        ):
            record = next_records.for_training(folder, fingerprint, weights, self.console)
            if teachers and self.workload.HAS_LABEL_STAGE:
                self._label(
                    plan, {**self.workload.fingerprint(stage_records.LABEL, plan), **of_teachers}
                )
            if weights and weights.path is None and not checkpoints.saved_steps(folder.path):
                raise errors.InputError(
                    f"Round {plan.name} must start again, and {weights.source} has gone. Bring it "
                    f"back, or delete {folder.path}."
                )
            self._launch(plan, record, weights.path if weights else None)
        # The stage leaves this to us, as a kill before its done marker must find the checkpoints.
        if checkpoints.saved_steps(folder.path):
            saver.write_checkpoint_state(folder.path, folder.weights.name)
            checkpoints.prune(folder.path, keep=())
        checkpoints.remove(folder.frozen_weights)
        checkpoints.remove_temporary_files(folder.path)
        if teachers and folder.label_result():
            self._last_student = folder
        if plan.twins:
            of_twins = {
                **self.workload.fingerprint(stage_records.TWINS, plan),
                fingerprints.WEIGHTS: self._weights_digest(plan.name),
            }
            twins_record = next_records.for_twins(self.run, plan, of_twins, teachers, weights)
            if twins_record:
                self._launch(plan, twins_record, weights.path if weights else None)
        self._score(plan)

    def _label(self, plan: Plan, fingerprint: Fingerprint) -> None:
        folder = self.run.round(plan.name)
        record = folder.read_record(stage_records.LabelRecord)
        if record is None or self._is_outdated(plan, record, fingerprint, "labelling afresh"):
            self.workload.remove_labels(folder)
            record = stage_records.LabelRecord(fingerprint)
        if record.result is not None:
            if self.workload.labels_are_intact(plan, folder):
                return
            self.console.warn(
                f"Some of {folder.pseudo_labels} are damaged or missing, so they are made again."
            )
        self._launch(plan, dataclasses.replace(record, result=None))
        result = folder.label_result()
        assert result is not None
        teacher = fingerprint[fingerprints.TEACHER]
        self.console.say(f"{plan.name}: {teacher} has labelled {result.frames} frames.")
        for warning in self.workload.label_warnings(folder, self._last_student):
            self.console.warn(warning)

    def _score(self, plan: Plan) -> None:
        folder = self.run.round(plan.name)
        fingerprint = self.workload.fingerprint(stage_records.SCORE, plan)
        fingerprint[fingerprints.WEIGHTS] = self._weights_digest(plan.name)
        twins = folder.twin_digests() if plan.twins else []
        if twins:
            fingerprint[fingerprints.TWIN_WEIGHTS] = files.digest_of(twins)
        record = folder.read_record(stage_records.ScoreRecord)
        card = folder.saved_model / models.MODEL_CARD
        if (
            record is None
            or self._is_outdated(plan, record, fingerprint, "scoring again")
            or not self._is_intact(
                record.result, export.digest(folder.saved_model), folder.saved_model
            )
            or not all(
                (self.run.round(run_dir.twin_name(plan.name, fold)).saved_model).exists()
                for fold in range(len(twins))
            )
        ):
            self.outputs.make_way(card)
            self._launch(plan, stage_records.ScoreRecord(fingerprint))
        if (folder.saved_model / export.GRAPH_FILE).exists():
            self.outputs.write_text(card, self.workload.model_card(self.run, plan.name))

    def _launch(
        self, plan: Plan, record: stage_records.StageRecord, warm_start: Optional[Path] = None
    ) -> None:
        if not self.config.accepts_changes:
            changes.check(self.run.path, self.workload.edited_files())
        if not self._has_launched and self._selection.best:
            self._publish()
        self._has_launched = True
        self.run.round(plan.name).write_record(record)
        job = Job(
            stage=record.STAGE,
            run_dir=self.run.path.absolute(),
            round=plan.name,
            config=Config(self.config.text, self.config.import_paths, script=self.config.script),
            teachers=[self._selection.resolve(name) for name in plan.round.teachers],
            warm_start=warm_start,
            sample_paths=self.workload.sample_paths(),
            is_shared=self.workload.is_shared(record.STAGE, plan),
        )
        before = _cpu_seconds_of_children()
        supervisor.run(job, plan.runtime, self.launcher, self.console)
        # The chief has counted only its own process.
        done = self.run.round(plan.name).read_record(type(record))
        assert done is not None
        cpu_seconds = record.cpu_seconds + _cpu_seconds_of_children() - before
        self.run.round(plan.name).write_record(dataclasses.replace(done, cpu_seconds=cpu_seconds))

    def _publish(self) -> None:
        """Updates export/ and results.json. A version's number is its round's place in the list."""
        results = self._selection.results()
        version = list(rounds.Experiment().rounds).index(results.exported_round) + 1
        target = self.run.export / str(version)
        saved_model = self.run.round(results.exported_round).saved_model
        if saved_model.exists():  # A user's own model may have no PREDICT mode.
            self.outputs.copy_folder(saved_model, target)
        for other in self.run.export.glob("*"):
            if other != target and other.name.isdigit():
                self.outputs.remove(other)
        serialization.write(self.run.results, results)
        self.on_results()

    def _weights_digest(self, round_name: str) -> str:
        result = self.run.round(round_name).train_result()
        assert result is not None
        return result.digest

    def _weights_from_round(self, plan: Plan) -> Optional[InitialWeights]:
        name = plan.round.warm_start_from
        if name is None or name == rounds.PRETRAINED:
            return None
        name = self._selection.resolve(name)
        prefix = self.run.round(name).weights.absolute()
        return InitialWeights(name, name, prefix, self._weights_digest(name))

    def _is_outdated(
        self, plan: Plan, record: stage_records.StageRecord, fingerprint: Fingerprint, action: str
    ) -> bool:
        """Says so if the record has another fingerprint, with the `action` that follows."""
        changed = fingerprints.changed_keys(record.fingerprint, fingerprint, plan)
        if changed:
            causes = " and ".join(map(fingerprints.describe, changed))
            self.console.say(f"{plan.name}: {action}, because of a change in {causes}.")
        return bool(changed)

    def _is_intact(
        self, result: Union[TrainResult, ScoreResult, None], digest: str, path: Path
    ) -> bool:
        """Whether a stage is done, and what it wrote to `path` still has its digest."""
        if result is not None and result.digest != digest:
            self.console.warn(f"{path} is damaged or missing, so it is made again.")
        return result is not None and result.digest == digest


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
