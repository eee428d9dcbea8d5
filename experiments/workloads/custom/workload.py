"""The `Workload` for a user's own Estimator code."""

import re
from pathlib import Path
from typing import List, Optional, Sequence

from naive_student import serialization, user_code
from naive_student.estimators.inference import export
from naive_student.estimators.tasks.model import Shapes
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning import planner
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.store import changes, fingerprints, stage_records
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.workload_record import WorkloadRecord
from naive_student.experiments.workloads import base
from naive_student.experiments.workloads.custom.round_code import TEST, VAL, RoundCode
from naive_student.experiments.workloads.custom.training_setup import CustomTrainingSetup
from naive_student.hooks import progress


class CustomWorkload(base.Workload):
    """Each round's functions come from its plan. A student runs its teacher in its own graph.

    Attributes:
      record: What building the graphs has shown.
      data_files: As they were when this command began.
    """

    HAS_LABEL_STAGE = False

    def __init__(
        self, record: WorkloadRecord, data_files: Optional[changes.DataFiles] = None
    ) -> None:
        self.record = record
        self.data_files = data_files or changes.DataFiles()

    @classmethod
    def of_run(cls, run: RunDir) -> "CustomWorkload":
        """Returns the workload as a run has recorded it."""
        return cls(serialization.read(run.workload, WorkloadRecord))

    def facts(self) -> DatasetFacts:
        return planner.UNKNOWN_FACTS

    def variable_shapes(self, plan: Plan) -> Shapes:
        return {name: tuple(shape) for name, shape in self.record.rounds[plan.name].shapes.items()}

    def fingerprint(self, stage: str, plan: Plan) -> stage_records.Fingerprint:
        if stage == stage_records.TRAIN:
            return fingerprints.of_training(plan)
        assert plan.workload is not None
        names = "test_input_fn", "serving_input_receiver_fn"
        return {
            **{f"Workload.{n}": fingerprints.as_stored(getattr(plan.workload, n)) for n in names},
            "export": self.record.rounds[plan.name].has_export,
        }

    def changes_since(self, run: RunDir) -> base.DataChanges:
        return base.DataChanges({}, (), [], [])

    def pretrained_source(self, plan: Plan) -> Optional[str]:
        return None

    def check_pretrained(self, plan: Plan, path: Path) -> None:
        """Is never reached, as there is no pretrained source."""

    def check_checkpoint(self, plan: Plan, prefix: Path, loaded: Sequence[str]) -> None:
        """Accepts any, as only names and shapes are known of the variables."""

    def sample_paths(self) -> List[Path]:
        return [Path(self.record.data_dir)] if self.record.data_dir else []

    def edited_files(self) -> List[str]:
        return self.data_files.edits(self.data_files.rescanned(self.sample_paths()))

    def is_shared(self, stage: str, plan: Plan) -> bool:
        return stage == stage_records.TRAIN and not self.record.rounds[plan.name].trains_alone

    def model_card(self, run: RunDir, round_name: str) -> str:
        result = run.round(round_name).score_result()
        assert result is not None
        lines = [
            f"# Model card: {_escaped(round_name)}",
            "\nAn Estimator's SavedModel, trained with naive-student. `saved_model_cli show --all "
            "--dir .` lists its signatures.",
            "\n## Metrics\n\nThe validation data also chose the model.\n",
            "| Split | Metric | Value |\n|---|---|---|",
            *(
                f"| {split} | {_escaped(name)} | {value:.4g} |"
                for split, metrics in result.metrics.items()
                for name, value in metrics.items()
                if isinstance(value, float)
            ),
        ]
        return "\n".join(lines) + "\n"

    def round_code(self, run: RunDir, plan: Plan, worker: int = 0, workers: int = 1) -> RoundCode:
        """Returns the functions of a round that has started, with the teacher that it has."""
        record = run.round(plan.name).read_record(stage_records.TrainRecord)
        teacher = record.fingerprint.get(fingerprints.TEACHER) if record else None
        saved_model = run.round(teacher).saved_model if teacher else None
        return RoundCode(plan, self.record.data_dir, saved_model, worker, workers)

    def training_setup(self, context: Context) -> base.TrainingSetup:
        role, plan = context.role, context.plan
        code = self.round_code(context.run, plan, role.worker_index or 0, len(role.workers))
        return CustomTrainingSetup(context, code, self.record.rounds[plan.name])

    def export_and_score(self, context: Context) -> stage_records.ScoreResult:
        plan, folder, reporter = context.plan, context.folder, context.reporter
        code, facts = self.round_code(context.run, plan), self.record.rounds[plan.name]
        if facts.has_export:
            with user_code.explained("exporting", code.functions.model_fn):
                code.exporter.write(folder.saved_model, folder.weights, plan.session_config())
        trained = folder.train_result()
        assert trained is not None
        metrics = {VAL: trained.metrics}
        if TEST in code.input_fns:
            hooks = [progress.CallbackHook(lambda _: reporter.heartbeat())]
            metrics[TEST] = code.evaluate(
                folder.weights, TEST, facts.eval_steps[TEST], folder.path, reporter.warn, hooks
            )
        return stage_records.ScoreResult(metrics, None, export.digest(folder.saved_model))


def _escaped(text: str) -> str:
    """Keeps users' text from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(text.split()))
