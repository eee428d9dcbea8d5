"""The base class of training methods, which is plain supervised training, and the Step it gets."""

import dataclasses
from pathlib import Path
from typing import List, Optional, Sequence, Union

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.tasks.base import Task, Tensors
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import target_copy
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.updates import Update
from naive_student.input_fns.loading import batches


@dataclasses.dataclass
class Step:
    """One training batch, or a replica's share of it, with the model to train on it.

    Attributes:
      model: The round's network, task and domain.
      optimizer: The round's optimizer settings.
      features: 'image' is uint8 RGB [N, H, W, 3], and 'name', string [N], each crop's source.
        There may also be a frozen backbone's cached features as 'encoded', and 'weak' or 'scores'
        if the `Method` asks for them.
      labels: int32 [N, H, W]. An unlabelled crop has 0, and void on padding and the void mask.
      labeled: How many crops, the first ones, have human labels.
      progress: float32 scalar: the share of the round's steps that are done.
      teachers: The folders of the teachers' SavedModels.
      outputs: The network's, once `forward` has run.
      target: The target copy of its weights, from then on, if the optimizer asks for one.
    """

    model: Model
    optimizer: Optimizer
    features: Tensors
    labels: tf.Tensor
    labeled: int
    progress: tf.Tensor
    teachers: Sequence[Path] = ()
    outputs: Tensors = dataclasses.field(default_factory=dict)
    target: Optional[target_copy.TargetCopy] = None

    def forward(self, images: Optional[tf.Tensor] = None) -> Tensors:
        """Runs the network in training mode, and sets `outputs` and `target`. Call it once, first.

        Args:
          images: RGB [N, H, W, 3] from 0 to 255, to use in place of the batch's.

        Returns:
          float32 [N, h, w, channels] for each of the task's heads.
        """
        encoded = self.features.get(batches.FEATURES_KEY) if images is None else None
        self.outputs = self.model.outputs(
            self.features["image"] if images is None else images, True, encoded
        )
        if self.optimizer.has_target:
            decay, every = self.optimizer.average_decay, self.optimizer.copy_every
            # Through `merge_call`, so that all replicas share one.
            self.target = tf.distribute.get_replica_context().merge_call(
                lambda _: target_copy.TargetCopy(decay, every)
            )
        return self.outputs

    def task_losses(self, unlabeled_weight: Union[float, tf.Tensor] = 1.0) -> Tensors:
        """Returns the task's loss terms, each [N], with a weight on crops without a human label."""
        terms = self.model.task.losses(self.outputs, self.labels, self.model.domain)
        weights = 1 + (unlabeled_weight - 1) * self.is_unlabeled()
        return {name: term * weights for name, term in terms.items()}

    def is_unlabeled(self) -> tf.Tensor:
        """Returns float32 [N]: 1 for each crop that has no human label."""
        return tf.cast(tf.range(tf.shape(self.labels)[0]) >= self.labeled, tf.float32)


class Method:
    """Ordinary training: one update on the task's losses. Override `updates` for another kind.

    Attributes:
      READS_UNLABELED: Whether batches hold unlabelled crops though the round has no teacher.
        Then 'weak' among the features holds every crop before its colours were changed.
    """

    READS_UNLABELED = False

    @property
    def reads_stored_scores(self) -> bool:
        """Whether the teacher keeps its probabilities, for 'scores' among the features."""
        return False

    def check_round(self, task: Task, optimizer: Optimizer, has_teacher: bool) -> None:
        """Raises InputError if the method cannot work in such a round."""

    def updates(self, step: Step) -> List[Update]:
        """Returns the updates, in the order in which a step takes those that are due."""
        step.forward()
        return [Update(step.task_losses)]


def require_logits(method: Method, task: Task) -> None:
    """Raises InputError unless the task can be trained through its `logits` alone."""
    if not task.learns_from_logits_alone:
        raise errors.InputError(
            f"@{type(method).__name__}() works on class scores alone, which is not how the "
            f"{task.NAME} task learns. Set Round.method = None."
        )
