"""A checkpoint saver hook that never overwrites a checkpoint, and never saves a NaN."""

import dataclasses
from pathlib import Path
from typing import Callable, Optional

import numpy as np

from naive_student.base import errors, files
from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.hooks import nan_guard, progress

BASENAME = "model.ckpt"


def write_checkpoint_state(model_dir: Path, name: Optional[str]) -> None:
    """Writes the `checkpoint` file, which tells TensorFlow which checkpoint is the latest.

    Args:
      model_dir: The Estimator's.
      name: Such as 'model.ckpt-100'. It stays relative, so that the folder can be moved. None
        removes the file.
    """
    if name is None:
        files.remove(model_dir / "checkpoint")
    else:
        lines = f'model_checkpoint_path: "{name}"\nall_model_checkpoint_paths: "{name}"\n'
        files.write_text(model_dir / "checkpoint", lines)


@dataclasses.dataclass(eq=False)
class SafeSaverHook(tf.train.CheckpointSaverHook):
    """Saves on multiples of one period, and has the Estimator evaluate on multiples of another.

    It differs from the stock hook in that it does not rewrite the checkpoint that it resumed from,
    refuses variables that are not finite, syncs to disk, writes no graph, and deletes nothing.
    It subclasses that hook only so that the Estimator attaches its evaluator here.

    Attributes:
      model_dir: The Estimator's.
      save_every: The period of saves, in steps.
      evaluate_every: The period of evaluations, each of which needs a save too.
      last_step: Is saved and evaluated whatever the periods are.
      after_save: Called with the step after a save and its evaluation. True stops training.
      is_interrupted: Polled after each step. True saves, then raises Interrupted.
      before_save: Called with the step, for what must be on record if its checkpoint is.
      read_step: Gives the global step after a run. Replace it if there is a cheaper way.
    """

    model_dir: files.PathLike
    save_every: int
    evaluate_every: int
    last_step: int
    after_save: Callable[[int], bool] = lambda step: False
    is_interrupted: Callable[[], bool] = lambda: False
    before_save: Callable[[int], None] = lambda step: None
    read_step: Callable[[tf.Session], int] = progress.read_global_step

    def __post_init__(self) -> None:
        self._folder = Path(self.model_dir)
        super().__init__(str(self._folder), save_steps=self.save_every)

    def next_save(self, step: int) -> int:
        """Returns the first step after `step` that is saved, or else the last step."""
        periods = self.save_every, self.evaluate_every
        return min(self.last_step, *((step // every + 1) * every for every in periods))

    def begin(self) -> None:
        self._float_variables = [
            variable for variable in tf.global_variables() if variable.dtype.is_floating
        ]
        self._finite_flags = nan_guard.finite_flags(self._float_variables)
        # The Estimator attaches its evaluator to this private list of the base class.
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        step = progress.read_global_step(session)
        if not (self._folder / f"{BASENAME}-{step}.index").exists():
            self._write(session, step)
            self.after_save(step)
        # The Estimator's evaluator ignores the first call that it gets.
        for listener in self._listeners:
            listener.after_save(session, step)

    def before_run(self, run_context: RunContext) -> None:
        return None

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        session = run_context.session
        step = self.read_step(session)
        is_last = step == self.last_step or run_context.stop_requested  # By an earlier hook.
        evaluates = step % self.evaluate_every == 0 or is_last
        interrupted = self.is_interrupted()
        if not (evaluates or interrupted or step % self.save_every == 0):
            return
        self._write(session, step)
        if interrupted:
            raise errors.Interrupted(f"Interrupted, and saved at step {step}.")
        stop_requests = [
            listener.after_save(session, step) for listener in self._listeners if evaluates
        ]
        if self.after_save(step) or any(stop_requests):
            run_context.request_stop()

    def end(self, session: tf.Session) -> None:
        """Saves nothing: every step on which training may end has been saved already."""

    def _write(self, session: tf.Session, step: int) -> None:
        finite = session.run(self._finite_flags)
        if not finite.all():
            variable = self._float_variables[int(np.argmin(finite))]
            raise nan_guard.Diverged(step, f"variable {variable.op.name}")
        self.before_save(step)
        name = f"{BASENAME}-{step}"
        try:
            self._get_saver().save(
                session, str(self._folder / name), write_meta_graph=False, write_state=False
            )
        except tf.errors.OutOfRangeError as error:
            # A failed write can come as this, which the Estimator takes for the end of the input.
            raise OSError(error.message) from error
        for path in self._folder.glob(f"{name}.*"):
            files.sync(path)
        write_checkpoint_state(self._folder, name)
