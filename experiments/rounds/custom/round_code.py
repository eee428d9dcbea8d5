"""One round's functions with their `params`, and how to evaluate and export with them."""

from pathlib import Path
from typing import Any, Callable, Optional, Sequence

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.custom import eval_spec, exports, user_code
from naive_student.estimators.custom.functions import Functions
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.experiments.planning.planner import CustomPlan, Plan
from naive_student.input_fns.options import DatasetOptions

VAL, TEST = "val", "test"


class RoundCode:
    """Use it within the round's gin scope.

    Attributes:
      plan: The round's.
      options: Its `Workload.*` settings.
      functions: Calls the user's functions.
      input_fns: Those that evaluate, by split.
      exporter: Writes the SavedModel.
    """

    def __init__(
        self,
        plan: Plan,
        data_dir: Optional[str],
        teacher: Optional[Path] = None,
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        """`teacher` is the folder of the teacher's SavedModel."""
        assert (
            isinstance(plan, CustomPlan) and plan.workload.model_fn and plan.workload.eval_input_fn
        )
        self.plan, self.options, dataset = plan, plan.workload, DatasetOptions()
        params = {
            **(plan.workload.params or {}),
            "round": plan.name,
            "seed": plan.seed,
            "steps": plan.steps,
            "batch_size": plan.round.batch_size,
            "data_dir": data_dir,
            "teacher": str(teacher.absolute()) if teacher else None,
            "fold": dataset.fold,
            "folds": dataset.folds or 1,
            "worker": worker,
            "workers": workers,
            "rate_factor": 1.0,
        }
        self.functions = Functions(plan.workload.model_fn, params)
        self.input_fns = {VAL: plan.workload.eval_input_fn}
        if plan.workload.test_input_fn:
            self.input_fns[TEST] = plan.workload.test_input_fn
        self.exporter = exports.Exporter(
            self.functions, self.input_fns[VAL], plan.workload.serving_input_receiver_fn
        )

    def eval_input_fn(self, split: str) -> Callable[..., Any]:
        """Returns a split's input, in the form that an Estimator can call."""

        def input_fn(config: tf.estimator.RunConfig) -> Any:
            mode = tf.estimator.ModeKeys.EVAL
            return self.functions.call_input_fn(self.input_fns[split], mode, config)

        return input_fn

    def evaluate(
        self,
        checkpoint: Path,
        split: str,
        max_batches: Optional[int],
        model_dir: Path,
        warn: Callable[[str], None],
        hooks: Sequence[tf.train.SessionRunHook] = (),
    ) -> Metrics:
        """Scores a checkpoint on a split. Its events go to `model_dir`, as the Estimator's do."""

        def model_fn(
            features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
        ) -> tf.estimator.EstimatorSpec:
            return eval_spec.build(self.functions, features, labels, config, max_batches, warn)

        plan = self.plan
        model_dir.mkdir(parents=True, exist_ok=True)  # The user's hooks may write there.
        estimator = estimators.build(model_fn, model_dir, plan.session_config(), plan.seed)
        with user_code.explained(f"scoring {checkpoint}", self.functions.model_fn):
            eval_result = estimator.evaluate(
                self.eval_input_fn(split), None, hooks, str(checkpoint), split
            )
        return eval_spec.metrics_of(eval_result)

    def check_split(self, split: str) -> None:
        """Raises InputError unless the round has an input for this value of --split."""
        if split not in self.input_fns:
            fix = "Bind Workload.test_input_fn" if split == TEST else "Choose val or test"
            raise errors.InputError(
                f"--split: round {self.plan.name} has no {split} input. {fix}, or leave it out."
            )
