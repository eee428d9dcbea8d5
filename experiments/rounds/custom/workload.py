"""The `Workload` for a user's own Estimator code."""

import contextlib
import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, List, Optional, Sequence, Tuple

import gin

from naive_student.base import errors, files, migrations, serialization
from naive_student.base.compat import tf
from naive_student.base.output_folders import Files, OutputFolder, copy_of
from naive_student.estimators.custom import exports, user_code
from naive_student.estimators.inference import export, precisions
from naive_student.estimators.metrics.metric_values import Metrics, Objective
from naive_student.estimators.tasks.model import Shapes
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console, Reporter, shell_command
from naive_student.experiments.planning import cluster, code_digests, planner, workload_options
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.rounds import base, outside_teachers
from naive_student.experiments.rounds.context import ALONE, Context, Role
from naive_student.experiments.rounds.custom import inspection, labeling, round_code
from naive_student.experiments.rounds.custom.round_code import TEST, VAL, RoundCode
from naive_student.experiments.rounds.custom.training_setup import CustomTrainingSetup
from naive_student.experiments.rounds.profiling import Profile
from naive_student.experiments.store import (
    changes,
    fingerprints,
    models,
    pseudo_rows,
    stage_records,
)
from naive_student.experiments.store.model_card import escaped
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.workload_record import WorkloadRecord
from naive_student.input_fns.options import DatasetOptions

# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_PARTS_OF_AN_EXPORT = "assets.extra", "assets", "variables", export.GRAPH_FILE


class CustomWorkload(base.Workload):
    """Each round's functions come from its plan.

    Attributes:
      record: What building the graphs has shown.
      data_files: As they were when this command began.
    """

    NOUNS = labeling.NOUNS
    DEBUG_BINDINGS = "labeling.max_frames = 100", "Workload.eval_steps = 3"

    def __init__(
        self, record: WorkloadRecord, data_files: Optional[changes.DataFiles] = None
    ) -> None:
        self.record = record
        self.data_files = data_files or changes.DataFiles()

    @classmethod
    def prepare(cls, request: base.Request, console: Console) -> "CustomWorkload":
        if request.previous_run:
            raise errors.InputError("--previous_run is for the image tasks. Leave it out.")
        console.say("Building each round's graphs...", "dim")
        inputs, run = request.inputs, request.run
        checked = inspection.Request(
            request.config, _data_dir(inputs), request.mode, request.workers, request.teachers
        )
        record, _ = inspection.checked(checked, console, request.in_this_process)
        known = cls(record, serialization.read_if_exists(run.data_files, changes.DataFiles))
        return cls(record, known.data_files.rescanned(inputs.data_paths(), cls.bound_files()))

    @classmethod
    def stored_in(cls, run: RunDir) -> "CustomWorkload":
        return cls(serialization.read(run.workload, WorkloadRecord))

    @classmethod
    def bound_files(cls) -> List[str]:
        values: List[Any] = []
        for plan in planner.plans():
            code = RoundCode(plan, None)
            values.append(list((code.options.params or {}).values()))
            of_training = code.train_input_fn, code.options.unlabeled_input_fn
            for input_fn in filter(None, (*of_training, *code.input_fns.values())):
                with gin.config_scope(plan.scope), contextlib.suppress(ValueError, TypeError):
                    values.append(gin.get_bindings(input_fn))
        names = [value for value in tf.nest.flatten(values) if isinstance(value, str)]
        return [os.path.abspath(name) for name in names if os.path.isfile(name)]

    @classmethod
    def check(
        cls, inputs: Inputs, config: Config, output_dir: Optional[Path], console: Console
    ) -> migrations.JsonObject:
        teachers = outside_teachers.find(planner.all_plans())
        request = inspection.Request(config, _data_dir(inputs), teachers=teachers)
        record, warnings = inspection.checked(request, console)
        by_round = {
            name: {
                "parameters": facts.parameters,
                "variables": facts.shapes,
                "export": facts.has_export,
            }
            for name, facts in record.rounds.items()
        }
        rows = [[name, f"{facts.parameters:,}"] for name, facts in record.rounds.items()]
        console.table(["round", "parameters"], rows)
        command = ["naive-student", "train", *inputs.as_words(), "--run_dir=runs/first"]
        console.say(f"No problems. Next:\n  {shell_command(command)}")
        return {"format_version": 1, "rounds": by_round, "problems": [], "warnings": list(warnings)}

    @classmethod
    def evaluate(
        cls,
        model: models.Choice,
        data_dir: Optional[Path],
        split: Optional[str],
        bindings: Sequence[str],
        console: Console,
    ) -> migrations.JsonObject:
        _check_precision(model.precision)
        run, folder = _run_and_round(model)
        record = cls.stored_in(run).record
        if data_dir:
            record = dataclasses.replace(record, data_dir=_data_dir(Inputs([data_dir])))
        if not folder.has_intact_weights():
            raise errors.InputError(f"{folder.weights} is damaged or missing. Run `train` again.")
        workload = cls(record)
        code = workload._stored_code(run, folder, bindings, console)
        split = split or (TEST if TEST in code.input_fns else VAL)
        with tempfile.TemporaryDirectory() as scratch:
            metrics = workload._score(code, folder.weights, split, Path(scratch), console)
        shown = (item for item in metrics.items() if not isinstance(item[1], list))
        console.say(f"{folder.name}, on {split}:")
        console.table(
            ["metric", "value"],
            [[name, code.plan.objective.formatted(value)] for name, value in shown],
        )
        return {**metrics, "format_version": 1, "split": split}

    @classmethod
    def export(
        cls,
        saved_model: Path,
        outputs: OutputFolder,
        with_onnx: bool,
        size: Optional[str],
        console: Console,
    ) -> None:
        models.check_holds_no_other(outputs, exports.Metadata.FILE)
        if with_onnx:
            raise errors.InputError(
                "--format=onnx is for the image tasks. Export the SavedModel, and convert it with "
                "`python -m tf2onnx.convert --saved-model DIR --output model.onnx`."
            )
        signatures = sorted(cls.load(saved_model, precisions.AUTO, console).signatures)
        source = OutputFolder(saved_model)
        contents: Files = {}
        for part in _PARTS_OF_AN_EXPORT:
            contents.update(dict.fromkeys(outputs.names_below(part)))
            contents.update(
                {name: copy_of(saved_model / name) for name in source.names_below(part)}
            )
        files.remove_partial_files(outputs.path, "**")
        outputs.write(contents)
        console.say(
            f"Wrote a SavedModel to {outputs.path}, with the signatures {', '.join(signatures)}."
        )

    @classmethod
    def load(cls, saved_model: Path, precision: str, reporter: Reporter) -> exports.SignatureModel:
        _check_precision(precision)
        return exports.SignatureModel(saved_model, Runtime().session_config())

    def score_checkpoint(
        self, run: RunDir, folder: RoundDir, prefix: Path, split: str, reporter: Reporter
    ) -> Tuple[Metrics, Sequence[Objective]]:
        code = self._stored_code(run, folder, (), reporter)
        try:
            return self._score(code, prefix, split, folder.watch, reporter), [code.plan.objective]
        except errors.InputError:
            checkpoints.read(prefix)
            raise

    def profile(self, plan: Plan, seconds: float) -> Profile:
        plans = planner.all_plans()
        teachers = outside_teachers.find(plans)
        request = inspection.Request(Config(), self.record.data_dir, teachers=teachers)
        with tempfile.TemporaryDirectory() as scratch:
            inspector = inspection.Inspector(request, plans, Path(scratch))
            # The earlier rounds give it a stand-in for its teacher.
            for checked in plans[: plans.index(plan) + 1]:
                code = inspector.check_round(checked)
            with gin.config_scope(plan.scope):
                return round_code.measure(code, Path(scratch), seconds)

    def describe(self, plan: Plan) -> Tuple[str, str]:
        parameters = self.record.rounds[plan.name].parameters
        return f"{parameters:,} parameters", str(plan.round.batch_size)

    def score_columns(self, plan: Plan, splits: Sequence[str]) -> List[Tuple[str, Objective]]:
        return [(split, plan.objective) for split in splits]

    def next_commands(self, run: RunDir, inputs: Inputs) -> List[List[str]]:
        commands = ["evaluate", "serve"] if any(run.export.glob("*")) else ["evaluate"]
        return [[command, f"--model={run.path}"] for command in commands]

    def store(self, run: RunDir, changed: Sequence[str]) -> None:
        record = self.record
        if run.has_trained() and run.workload.exists():
            old = self.stored_in(run).record
            changed = list(dict.fromkeys([*old.changed, *changed]))
            record = dataclasses.replace(
                record, rounds={**old.rounds, **record.rounds}, changed=changed
            )
        serialization.write(run.workload, record)
        serialization.write(run.data_files, self.data_files)

    def changed_inputs(self, run: RunDir, config: Config) -> List[str]:
        changed = code_digests.changed(run.code_digests(), {**config.code, **self.record.code})
        old_files = serialization.read_if_exists(run.data_files, changes.DataFiles)
        if old_files:
            return changed + old_files.changes(self.data_files)
        listing = run.workload.exists() and self.stored_in(run).record.data_listing
        is_same = listing in (False, migrations.data_listing(self.record.data_dir))
        return changed if is_same else [*changed, "the files in --data_dir"]

    def facts(self) -> DatasetFacts:
        return planner.UNKNOWN_FACTS

    def variable_shapes(self, plan: Plan) -> Shapes:
        return {name: tuple(shape) for name, shape in self.record.rounds[plan.name].shapes.items()}

    def fingerprint(self, stage: str, plan: Plan) -> stage_records.Fingerprint:
        assert isinstance(plan, planner.CustomPlan)
        if stage != stage_records.SCORE:
            return self._fingerprint_of_training(plan, with_sizes=stage == stage_records.TRAIN)
        names = "test_input_fn", "serving_input_receiver_fn"
        return {
            **{f"Workload.{n}": fingerprints.as_stored(getattr(plan.workload, n)) for n in names},
            "export": self.record.rounds[plan.name].has_export,
        }

    def _fingerprint_of_training(
        self, plan: planner.CustomPlan, with_sizes: bool
    ) -> stage_records.Fingerprint:
        dataset, facts = DatasetOptions(), self.record.rounds[plan.name]
        plug_ins = fingerprints.of_plug_ins(plan, with_dataclasses=True)
        fingerprint = {
            **fingerprints.of_training(plan),
            **{"dataset.fold": dataset.fold, "dataset.folds": dataset.folds},
            **{k: v for k, v in plug_ins.items() if k.split(".")[0] not in facts.idle_functions},
        }
        groups = {"Workload": plan.workload, "labeling": plan.labeling, "Round": plan.round}
        for key in sorted(workload_options.STUDENT_SETTINGS) if plan.has_label_stage else ():
            group, _, name = key.partition(".")
            fingerprint[key] = fingerprints.as_stored(getattr(groups[group], name))
        if with_sizes:
            fingerprint[fingerprints.STEPS] = plan.steps
            fingerprint[fingerprints.BATCH_SIZE] = plan.round.batch_size
        return fingerprint

    def sample_paths(self) -> List[Path]:
        return [Path(self.record.data_dir)] if self.record.data_dir else []

    def edited_files(self) -> List[str]:
        return self.data_files.edits(self.data_files.rescanned(self.sample_paths()))

    def is_shared(self, stage: str, plan: Plan) -> bool:
        if stage == stage_records.TRAIN:
            return not self.record.rounds[plan.name].trains_alone
        return stage == stage_records.LABEL

    def model_card(self, run: RunDir, round_name: str) -> str:
        result = run.round(round_name).score_result()
        assert result is not None
        lines = [
            f"# Model card: {escaped(round_name)}",
            "\nAn Estimator's SavedModel, trained with naive-student. `saved_model_cli show --all "
            "--dir .` lists its signatures.",
            "\n## Metrics\n\nThe validation data also chose the model.\n",
            "| Split | Metric | Value |\n|---|---|---|",
            *(
                f"| {split} | {escaped(name)} | {value:.4g} |"
                for split, metrics in result.metrics.items()
                for name, value in metrics.items()
                if isinstance(value, float)
            ),
        ]
        return "\n".join(lines) + "\n"

    def _code(self, plan: Plan, teachers: Sequence[RoundDir], role: Role = ALONE) -> RoundCode:
        saved_models = [teacher.saved_model for teacher in teachers]
        return RoundCode(
            plan, self.record.data_dir, saved_models, role.worker_index or 0, len(role.workers)
        )

    def _stored_code(
        self, run: RunDir, folder: RoundDir, bindings: Sequence[str], reporter: Reporter
    ) -> RoundCode:
        with contextlib.redirect_stdout(sys.stderr):
            models.check_code(run, models.apply_stored_config(run, bindings), reporter.warn)
            return self._code(planner.plan_named(folder.name, self.facts()), folder.teachers())

    def _score(
        self, code: RoundCode, prefix: Path, split: str, model_dir: Path, reporter: Reporter
    ) -> Metrics:
        recorded = self.record.rounds[code.plan.name].eval_steps
        max_batches = code.options.eval_steps or recorded.get(split, recorded[VAL])
        with gin.config_scope(code.plan.scope):
            return code.evaluate(prefix, split, max_batches, model_dir, reporter)

    def labels_are_intact(self, plan: Plan, folder: RoundDir) -> bool:
        return pseudo_rows.are_intact(folder)

    def remove_labels(self, folder: RoundDir) -> None:
        files.remove(folder.pseudo_index)
        files.remove(folder.pseudo_labels)

    def human_label_counts(self, plan: Plan) -> Sequence[int]:
        facts = self.record.rounds[plan.name].student
        return facts.label_form.class_counts if facts and facts.label_form else ()

    def label(self, context: Context) -> Optional[stage_records.LabelResult]:
        facts = self.record.rounds[context.plan.name].student
        assert facts is not None
        return labeling.run(context, self._code(context.plan, context.teachers), facts)

    def training_setup(self, context: Context) -> base.TrainingSetup:
        code = self._code(context.plan, context.teachers, context.role)
        return CustomTrainingSetup(context, code, self.record.rounds[context.plan.name])

    def score(self, context: Context) -> stage_records.ScoreResult:
        plan, folder, reporter = context.plan, context.folder, context.reporter
        code, facts = self._code(plan, context.teachers), self.record.rounds[plan.name]
        if facts.has_export:
            with user_code.explained("exporting", code.functions.model_fn):
                code.exporter.write(folder.saved_model, folder.weights, plan.session_config())
        trained = folder.train_result()
        assert trained is not None
        metrics = {VAL: trained.metrics}
        if TEST in code.input_fns:
            metrics[TEST] = self._score(code, folder.weights, TEST, folder.path, reporter)
        return stage_records.ScoreResult(metrics, None, export.digest(folder.saved_model))


def _data_dir(inputs: Inputs) -> Optional[str]:
    """Returns `params['data_dir']`, or raises InputError for what such a workload cannot take."""
    if inputs.unlabeled:
        raise errors.InputError(
            "--unlabeled is for the image tasks. Bind Workload.unlabeled_input_fn, and have it "
            "read from params['data_dir']."
        )
    if len(inputs.data_dir) > 1:
        raise errors.InputError(
            f"A Workload takes one --data_dir, and is given {len(inputs.data_dir)}. Give a folder "
            "that holds them all, or name the others in Workload.params."
        )
    if len(cluster.Cluster().devices or ()) > 1:
        raise errors.InputError(
            "cluster.devices is for the image tasks. Use --workers, which gives each a GPU."
        )
    return str(inputs.data_paths()[0].absolute()) if inputs.data_dir else None


def _check_precision(precision: str) -> None:
    if precision not in (precisions.AUTO, precisions.FP32):
        raise errors.InputError(
            f"The precision {precision} is for the image tasks, and a Workload runs as it was "
            "built. Leave it out."
        )


def _run_and_round(model: models.Choice) -> Tuple[RunDir, RoundDir]:
    run, name = RunDir(model.path), model.round
    if not run.marker.exists():  # An export lies in rounds/NAME/ or in export/, if in a run at all.
        saved_model = model.saved_model()
        runs = map(RunDir, list(saved_model.absolute().parents)[1:3])
        run = next((one for one in runs if one.marker.exists()), run)
        name = exports.read_metadata(saved_model).round
    if not run.marker.exists():
        raise errors.InputError(
            f"--model: {model.path} is an export, which holds neither the model_fn nor the inputs. "
            "Give its run."
        )
    return run, run.finished_round(name, "--model")
