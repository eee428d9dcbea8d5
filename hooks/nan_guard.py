"""A hook that stops training at the first NaN or infinity, before anything is saved."""

from typing import Mapping, Optional, Sequence

import numpy as np

from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.hooks import progress


class Diverged(Exception):
    """A NaN or an infinity appeared.

    Attributes:
      step: How many steps were complete when it was seen, the bad one included.
      tensor: The name of the first bad tensor.
      samples: The names in the batch, if it is known.
    """

    def __init__(self, step: int, tensor: str, samples: Sequence[str] = ()) -> None:
        super().__init__(f"{tensor} is not finite at step {step}")
        self.step = step
        self.tensor = tensor
        self.samples = list(samples)


def finite_flags(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns bool [len(tensors)]: whether each tensor is finite throughout."""
    # A sum is finite only if all its terms are, and is cheap.
    return tf.is_finite(
        tf.stack([tf.reduce_sum(tf.cast(tensor, tf.float32)) for tensor in tensors])
    )


class NanGuardHook(tf.train.SessionRunHook):
    """Raises Diverged when a watched tensor holds a NaN or an infinity.

    The stock hook misses infinities, and runs after the saver. Give this one to
    `training_chief_hooks`, which run first.
    """

    def __init__(
        self, tensors: Mapping[str, tf.Tensor], sample_names: Optional[tf.Tensor] = None
    ) -> None:
        """Sets what to watch.

        Args:
          tensors: By name, in the order in which they are computed. The first bad one is reported.
          sample_names: string [N]: the names of the batch's samples, to report with it.
        """
        self._names = list(tensors)
        self._fetches = {"finite": finite_flags(list(tensors.values()))}
        if sample_names is not None:
            self._fetches["samples"] = sample_names

    def before_run(self, run_context: RunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(self._fetches)

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        finite = run_values.results["finite"]
        if not finite.all():
            step = progress.read_global_step(run_context.session)
            names = run_values.results.get("samples", ())
            samples = [name.decode(errors="replace") for name in names]
            raise Diverged(step, self._names[int(np.argmin(finite))], samples)
