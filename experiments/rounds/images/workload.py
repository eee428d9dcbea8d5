"""The `Workload` for segmenting or classifying images, on a prepared data set."""

from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import gin

from naive_student.base import compat, errors, files, serialization
from naive_student.base.migrations import JsonObject
from naive_student.estimators.inference.export import Metadata
from naive_student.estimators.inference.loaded_model import LoadedModel
from naive_student.estimators.metrics.metric_values import Metrics, Objective
from naive_student.estimators.networks import network, resnet
from naive_student.estimators.tasks.model import Model, ModelSummary, Shapes
from naive_student.estimators.training import warm_start
from naive_student.experiments.console import Console, Reporter
from naive_student.experiments.planning import cluster, rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.rounds import base
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.rounds.images import (
    data_fingerprints,
    data_loading,
    evaluation,
    exporting,
    labeling,
    plan_checks,
    scoring,
    seen_images,
    timing,
    training_setup,
)
from naive_student.experiments.rounds.profiling import Profile
from naive_student.experiments.store import (
    fingerprints,
    model_card,
    models,
    previous_run,
    pseudo_labels,
    stage_records,
)
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings

_MULTIPLY_ADDS_A_SECOND = 4e10  # Of a server core, in inference.
_SECONDS_TO_START = 5  # Building and exporting a model's graphs.
_FIRST_DATA_VERSION_WITH_TODAYS_READINGS = 5
_UPGRADE_NOTE = (
    "An earlier release started this run. If you have changed nothing, then that release misread "
    "the data, or trained on images that it scored: the notes above say how it is read now. "
    "The run's models and its report stay as they are."
)


class ImageWorkload(base.Workload):
    """Each round's network and task come from its plan.

    Attributes:
      data: The checked records.
      pending_frames: Video frames that a dry run has counted but not decoded.
    """

    NOUNS = labeling.NOUNS
    DEBUG_BINDINGS = "labeling.max_frames = 4", "Round.twins = 1"
    EXPORTS_FIRST = True

    def __init__(self, data: records.Data, pending_frames: int = 0) -> None:
        self.data = data
        self.pending_frames = pending_frames
        self._previous: Optional[previous_run.Previous] = None
        self._summaries: List[Tuple[Model, ModelSummary]] = []
        # What takes seconds to load is shared by a round's fold models, through this one.
        self._whole: Optional[ImageWorkload] = None
        self._backbones: Dict[str, Optional[training_setup.FrozenBackbone]] = {}

    @classmethod
    def prepare(cls, request: base.Request, console: Console) -> "ImageWorkload":
        previous = previous_run.find(request.run, request.previous_run)
        prepared = data_loading.for_training(request, previous, console)
        workload = cls(prepared.data, prepared.pending_frames)
        workload._previous = previous
        plans = plan_checks.checked_plans(prepared.data, prepared.format, prepared.pending_frames)
        plan_checks.check_outside_teachers(plans, request.teachers, prepared.data)
        warnings = plan_checks.warnings(plans, prepared.data)
        for plan in (plan for plan in plans if not request.run.round(plan.name).train_result()):
            replicas = 1 if request.mode == cluster.PS_ASYNC else request.workers
            replicas = replicas if request.mode else len(workload.devices(plan))
            warnings += cluster.check_batch_split(plan, workload.variable_shapes(plan), replicas)
            if plan.optimizer.mixed_precision and not compat.has_gpu():
                warnings.append("optimizer.mixed_precision has no effect without a GPU.")
        for warning in dict.fromkeys(warnings):
            console.warn(warning)
        return workload

    @classmethod
    def stored_in(cls, run: RunDir) -> "ImageWorkload":
        return cls(serialization.read(run.data, records.Data))

    @classmethod
    def check(
        cls, inputs: Inputs, config: Config, output_dir: Optional[Path], console: Console
    ) -> JsonObject:
        findings = Findings(console.progress)
        try:
            return data_loading.check(inputs, output_dir, findings, console)
        except errors.InputError as error:
            for warning in findings.warnings:
                console.warn(warning)
            raise errors.DataError(error.text, findings.problems, findings.warnings) from error

    evaluate = staticmethod(evaluation.evaluate)  # type: ignore[assignment]
    export = staticmethod(exporting.write)  # type: ignore[assignment]

    @classmethod
    def load(cls, saved_model: Path, precision: str, reporter: Reporter) -> LoadedModel:
        return LoadedModel(models.load(saved_model, precision, reporter))

    def score_checkpoint(
        self, run: RunDir, folder: RoundDir, prefix: Path, split: str, reporter: Reporter
    ) -> Tuple[Metrics, Sequence[Objective]]:
        plan, data = models.stored_plan(run, folder.name)
        data = data if folder.of_round is folder else data.of_fold(int(folder.path.name))
        metrics = evaluation.score_checkpoint(plan, data, folder, prefix, split)
        return metrics, list(map(Objective.of_task, plan.round.task.MAIN_METRICS))

    def profile(self, plan: Plan, seconds: float) -> Profile:
        return timing.profile(plan, self.data, seconds)

    def describe(self, plan: Plan) -> Tuple[str, str]:
        backbone, decoder = plan.round.network.backbone, plan.round.network.decoder
        depth = f"-{backbone.depth}" if isinstance(backbone, resnet.ResNet) else ""
        batch = f"{plan.round.batch_size} x {plan.crop_size(self.data)} px"
        return f"{type(backbone).__name__}{depth} + {type(decoder).__name__}", batch

    def estimate_seconds(self, plans: Sequence[Plan]) -> Dict[str, float]:
        """Adds to the steps one pass of the whole network over each image that a round reads."""
        data, frames, seconds = self.data, self.facts().unlabeled, {}
        for plan in plans:
            labeled = min(plan.labeling.max_frames or frames, frames) if plan.round.teacher else 0
            views = len(plan.labeling.scales) * (1 + plan.labeling.flip)
            passes = len(data.train) + len(data.val) + len(data.test) + labeled * views
            arithmetic = passes * self.summary(plan).multiply_adds_of_image(
                plan.model(data).domain.side
            )
            training = plan.steps * timing.seconds_per_step(plan, data) + _SECONDS_TO_START
            seconds[plan.name] = (1 + plan.fold_models) * training + arithmetic / (
                _MULTIPLY_ADDS_A_SECOND * plan.runtime.thread_count
            )
        return seconds

    def score_columns(self, plan: Plan, splits: Sequence[str]) -> List[Tuple[str, Objective]]:
        main = list(map(Objective.of_task, plan.round.task.MAIN_METRICS))
        return list(dict.fromkeys([("val", main[0]), *((splits[-1], one) for one in main)]))

    def data_remark(self, inputs: Inputs) -> str:
        return "" if inputs.data_dir else ", on synthetic scenes"

    def next_commands(self, run: RunDir, inputs: Inputs) -> List[List[str]]:
        data, model = self.data, f"--model={run.path}"
        images = Path((data.scored or data.train)[0].image).parent
        if not data.val and files.cache_dir() in images.parents:  # It holds shrunk copies.
            images = Path("IMAGES")
        commands = [["predict", model, f"--input={images}", "--output_dir=predictions"]]
        if data.test or data.val:  # Or else the model has trained on all that there is.
            split = [] if data.test else ["--split=val"]
            commands.append(["evaluate", model, *Inputs(inputs.data_dir[:1]).as_words(), *split])
        return [*commands, ["serve", model]]

    def check_trials_can_be_ranked(self, plans: Sequence[Plan]) -> None:
        plan_checks.check_trials_can_be_ranked(plans, self.data)

    def store(self, run: RunDir, changed: Sequence[str]) -> None:
        if self._previous and self._previous != previous_run.stored_in(run):
            self._previous.store_in(run)
        serialization.write(run.data, self.data)
        files.remove(run.workload)  # Of an attempt that never trained.

    def unknown_keys(self) -> Sequence[str]:
        return [fingerprints.UNLABELED_DATA, "Round.steps"] if self.pending_frames else []

    def devices(self, plan: Plan) -> Sequence[str]:
        return cluster.devices_for(plan)

    def summary(self, plan: Plan) -> ModelSummary:
        """Returns a round's variables and arithmetic. Each distinct network is built once."""
        model = plan.model(self.data)
        for known_model, summary in self._summaries:
            if known_model == model:
                return summary
        with gin.config_scope(plan.scope):
            self._summaries.append((model, model.summary()))
        return self._summaries[-1][1]

    def facts(self) -> DatasetFacts:
        return DatasetFacts.of(self.data, self.pending_frames)

    def variable_shapes(self, plan: Plan) -> Shapes:
        return self.summary(plan).shapes

    def fingerprint(self, stage: str, plan: Plan) -> stage_records.Fingerprint:
        return data_fingerprints.of_stage(stage, plan, self.data)

    def changes_since(self, run: RunDir) -> base.DataChanges:
        if not run.data.exists():
            return data_fingerprints.compare(self.data, self.data)
        before = self.stored_in(run).data
        changes = data_fingerprints.compare(before, self.data)
        if not before.val or seen_images.has_seen_scored_images(run, self.data):
            changes = changes._replace(warm_starts=False)
        if serialization.stored_version(run.data) < _FIRST_DATA_VERSION_WITH_TODAYS_READINGS:
            return changes._replace(upgrade_note=_UPGRADE_NOTE)
        return changes

    def pretrained_source(self, plan: Plan) -> Optional[str]:
        return plan.round.network.backbone.pretrained()

    def check_pretrained(self, plan: Plan, path: Path) -> None:
        source, shapes = str(self.pretrained_source(plan)), self.variable_shapes(plan)
        weights = warm_start.read(plan.round.network.backbone, path)
        stored_shapes = {name: value.shape for name, value in weights.items()}
        plan.warm_start.plan(shapes, stored_shapes, source, scope=network.BACKBONE)
        unused = sorted(set(stored_shapes) - set(shapes))
        if unused and not plan.warm_start.rename:
            raise errors.InputError(
                f"{source} is for a larger network: it also holds {errors.short_list(unused, 2)}. "
                "Use weights of the same depth."
            )

    def check_checkpoint(self, plan: Plan, prefix: Path, loaded: Sequence[str]) -> None:
        saved_model = RoundDir(prefix.parent).saved_model
        if saved_model.exists() and any(name.startswith(f"{network.HEADS}/") for name in loaded):
            class_names = [entry.name for entry in Metadata.load(saved_model).classes]
            if class_names != self.data.class_names:
                raise errors.InputError(
                    f"{plan.round.warm_start_from} was trained on other classes, or in another "
                    f"order ({errors.short_list(class_names)}). Start its last layer afresh with "
                    f"warm_start.skip = ['{network.HEADS}']."
                )

    def sample_paths(self) -> List[Path]:
        samples = [*self.data.train[:1], *self.data.unlabeled[:1], *self.data.unlabeled[-1:]]
        return [Path(path) for record in samples for path in (record.image, record.label) if path]

    def is_shared(self, stage: str, plan: Plan) -> bool:
        return stage != stage_records.EXPORT

    def labels_are_intact(self, plan: Plan, folder: RoundDir) -> bool:
        if pseudo_labels.are_intact(folder, self.data, plan.method.reads_stored_scores):
            return True
        pseudo_labels.refuse_edited(folder)
        return False

    def remove_labels(self, folder: RoundDir) -> None:
        pseudo_labels.remove(folder)

    def human_label_counts(self, plan: Plan) -> Sequence[int]:
        return self.data.class_pixels("train").tolist()

    def model_card(self, run: RunDir, round_name: str) -> str:
        return model_card.text(run, round_name, rounds.Experiment().data_terms)

    def label(self, context: Context) -> Optional[stage_records.LabelResult]:
        return labeling.run(context, self.data)

    def training_setup(self, context: Context) -> base.TrainingSetup:
        whole, name = self._whole or self, context.folder.name
        setup = training_setup.ImageTrainingSetup(
            context, self.data, whole.summary(context.plan), whole._backbones.get(name)
        )
        whole._backbones[name] = setup.backbone
        return setup

    def export_round(self, context: Context) -> stage_records.ExportResult:
        return exporting.write_round(context, self.data, self.summary(context.plan))

    def score(self, context: Context) -> Optional[stage_records.ScoreResult]:
        return scoring.run(context, self.data)

    def of_fold(self, fold: int) -> "ImageWorkload":
        workload = ImageWorkload(self.data.of_fold(fold))
        workload._whole = self
        return workload
