"""The `Workload` for segmenting or classifying images, on a prepared data set."""

from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import gin

from naive_student import errors, serialization
from naive_student.estimators.inference import export
from naive_student.estimators.networks import network
from naive_student.estimators.tasks.model import Model, ModelSummary, Shapes
from naive_student.estimators.training import pretrained
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.store import model_card, pseudo_labels, run_dir, stage_records
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.workloads import base
from naive_student.experiments.workloads.images import (
    data_fingerprints,
    export_and_score,
    frozen_backbone,
    labeling,
    training_setup,
    warm_start_leaks,
)
from naive_student.input_fns import records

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

    def __init__(self, data: records.Data, pending_frames: int = 0) -> None:
        self.data = data
        self.pending_frames = pending_frames
        self._summaries: List[Tuple[Model, ModelSummary]] = []
        # What takes seconds to load is shared by a round's twins, through the whole workload.
        self._whole: Optional[ImageWorkload] = None
        self._backbones: Dict[str, Optional[frozen_backbone.FrozenBackbone]] = {}

    @classmethod
    def of_run(cls, run: RunDir) -> "ImageWorkload":
        """Returns the workload on the data that a run has recorded."""
        return cls(serialization.read(run.data, records.Data))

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
        return data_fingerprints.BY_STAGE[stage](plan, self.data)

    def changes_since(self, run: RunDir) -> base.DataChanges:
        if not run.data.exists():
            return data_fingerprints.compare(self.data, self.data)
        before = self.of_run(run).data
        changes = data_fingerprints.compare(before, self.data)
        if before.folds or warm_start_leaks.has_seen_scored_images(run, self.data):
            changes = changes._replace(warm_starts=False)
        if serialization.stored_version(run.data) < _FIRST_DATA_VERSION_WITH_TODAYS_READINGS:
            return changes._replace(upgrade_note=_UPGRADE_NOTE)
        return changes

    def pretrained_source(self, plan: Plan) -> Optional[str]:
        return plan.round.network.backbone.pretrained()

    def check_pretrained(self, plan: Plan, path: Path) -> None:
        source, shapes = str(self.pretrained_source(plan)), self.variable_shapes(plan)
        weights = pretrained.read(plan.round.network.backbone, path)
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
            class_names = [entry.name for entry in export.Metadata.load(saved_model).classes]
            if class_names != self.data.class_names:
                raise errors.InputError(
                    f"{plan.round.warm_start_from} was trained on other classes, or in another "
                    f"order ({errors.short_list(class_names)}). Start its last layer afresh with "
                    f"warm_start.skip = ['{network.HEADS}']."
                )

    def sample_paths(self) -> List[Path]:
        samples = [*self.data.train[:1], *self.data.unlabeled[:1], *self.data.unlabeled[-1:]]
        return [Path(path) for record in samples for path in (record.image, record.label) if path]

    def labels_are_intact(self, plan: Plan, folder: RoundDir) -> bool:
        if pseudo_labels.are_intact(folder, self.data, plan.method.reads_stored_scores):
            return True
        pseudo_labels.refuse_edited(folder)
        return False

    def remove_labels(self, folder: RoundDir) -> None:
        pseudo_labels.remove(folder)

    def label_warnings(self, folder: RoundDir, previous: Optional[RoundDir]) -> List[str]:
        return labeling.class_share_warnings(self.data, folder, previous)

    def model_card(self, run: RunDir, round_name: str) -> str:
        return model_card.text(run, round_name, rounds.Experiment().data_terms)

    def label(self, context: Context) -> Optional[stage_records.LabelResult]:
        return labeling.run(context, self.data)

    def training_setup(self, context: Context) -> base.TrainingSetup:
        whole, name = self._whole or self, run_dir.round_of(context.job.round)
        setup = training_setup.ImageTrainingSetup(
            context, self.data, whole.summary(context.plan), whole._backbones.get(name)
        )
        whole._backbones[name] = setup.backbone
        return setup

    def export_and_score(self, context: Context) -> Optional[stage_records.ScoreResult]:
        return export_and_score.run(context, self.data, self.summary(context.plan))

    def of_twin(self, fold: int) -> "ImageWorkload":
        twin = ImageWorkload(self.data.of_twin(fold))
        twin._whole = self
        return twin
