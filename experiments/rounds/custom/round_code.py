"""One round's functions with their `params`, and how to evaluate, export and time them."""

import contextlib
import dataclasses
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Sequence

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.custom import eval_spec, exports, functions, mixing, user_code
from naive_student.estimators.custom.functions import Functions
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.training import graph_queries
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning.planner import CustomPlan, Plan
from naive_student.experiments.rounds import profiling
from naive_student.experiments.store.workload_record import StudentFacts
from naive_student.hooks import progress
from naive_student.input_fns.loading import stored_rows
from naive_student.input_fns.options import DatasetOptions

VAL, TEST = "val", "test"


class RoundCode:
    """Use it within the round's gin scope.

    Attributes:
      plan: The round's.
      options: Its `Workload.*` settings.
      teachers: The folders of their SavedModels.
      functions: Calls the user's functions.
      train_input_fn: The user's.
      input_fns: Those that evaluate, by split.
      exporter: Writes the SavedModel.
    """

    def __init__(
        self,
        plan: Plan,
        data_dir: Optional[str],
        teachers: Sequence[Path] = (),
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        """`teachers` are the folders of their SavedModels."""
        assert isinstance(plan, CustomPlan)
        options, dataset = plan.workload, DatasetOptions()
        assert options.model_fn and options.train_input_fn and options.eval_input_fn
        params = {
            **(options.params or {}),
            "round": plan.name,
            "seed": plan.seed,
            "steps": plan.steps,
            "batch_size": plan.round.batch_size,
            "data_dir": data_dir,
            "teacher": str(teachers[0].absolute()) if teachers else None,
            "fold": dataset.fold,
            "folds": dataset.folds or 1,
            "worker": worker,
            "workers": workers,
            "rate_factor": 1.0,
        }
        self.plan, self.options, self.teachers = plan, options, teachers
        self.functions = Functions(options.model_fn, params)
        self.train_input_fn = options.train_input_fn
        self.input_fns = {VAL: options.eval_input_fn}
        if options.test_input_fn:
            self.input_fns[TEST] = options.test_input_fn
        self.exporter = exports.Exporter(
            self.functions, self.input_fns[VAL], options.serving_input_receiver_fn
        )

    @contextlib.contextmanager
    def new_graph(self) -> Iterator[tf.Graph]:
        """Yields a default graph with the seed and the global step, as an Estimator makes one."""
        with tf.Graph().as_default() as graph:
            tf.set_random_seed(self.plan.seed)
            tf.train.create_global_step()
            yield graph

    def functions_for(self, split: str) -> Functions:
        """Returns the functions as they are called to evaluate on a split."""
        return dataclasses.replace(self.functions, eval_split=split)

    def mixer(
        self, facts: Optional[StudentFacts], shards: Sequence[stored_rows.Shard] = ()
    ) -> Optional[mixing.Mixer]:
        """Returns what adds pseudo-labelled rows to the batches of a round with a label stage."""
        if facts is None:
            return None
        counts = dataclasses.replace(self.plan.round, batch_size=facts.batch_size).batch_counts
        seed, options = [self.plan.seed, zlib.crc32(self.plan.name.encode())], self.options
        return mixing.Mixer(
            facts.columns, counts, seed, options.augment_fn, options.void_label, shards
        )

    def eval_input_fn(self, split: str) -> Callable[..., Any]:
        """Returns a split's input, in the form that an Estimator can call."""

        def input_fn(config: tf.estimator.RunConfig) -> Any:
            mode = tf.estimator.ModeKeys.EVAL
            return self.functions_for(split).call_input_fn(self.input_fns[split], mode, config)

        return input_fn

    def evaluate(
        self, prefix: Path, split: str, max_batches: Optional[int], folder: Path, reporter: Reporter
    ) -> Metrics:
        """Scores a checkpoint on a split. Its events go to `folder`, as to a `model_dir`."""
        if split not in self.input_fns:
            fix = "Bind Workload.test_input_fn" if split == TEST else "Choose val or test"
            raise errors.InputError(
                f"--split: round {self.plan.name} has no {split} input. {fix}, or leave it out."
            )

        def model_fn(
            features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
        ) -> tf.estimator.EstimatorSpec:
            of_split = self.functions_for(split)
            return eval_spec.build(of_split, features, labels, config, max_batches, reporter.warn)

        folder.mkdir(parents=True, exist_ok=True)  # The user's hooks may write there.
        estimator = estimators.build(model_fn, folder, self.plan.session_config(), self.plan.seed)
        hooks = [progress.CallbackHook(lambda _: reporter.safe_point())]
        with user_code.explained(f"scoring {prefix}", self.functions.model_fn):
            result = estimator.evaluate(self.eval_input_fn(split), None, hooks, str(prefix), split)
        return eval_spec.metrics_of(result)


def measure(code: RoundCode, scratch: Path, seconds: float) -> profiling.Profile:
    """Spends about `seconds` on each measurement. `scratch` stands in for the `model_dir`."""
    input_fn, mode = code.train_input_fn, tf.estimator.ModeKeys.TRAIN
    config = tf.estimator.RunConfig(str(scratch), code.plan.seed)
    with code.new_graph(), user_code.explained("profiling", code.functions.model_fn):
        batches = code.functions.call_input_fn(input_fn, mode, config)
        iterator = None
        if functions.is_dataset(batches):  # The measurements may outlast a finite one.
            iterator = tf.data.make_initializable_iterator(batches.repeat())
            batches = iterator.get_next()
        features, labels = functions.features_and_labels(batches)
        drawn = graph_queries.ops_that_draw([features, labels])
        batch = [one for one in graph_queries.tensors_in([features, labels]) if one.op in drawn]
        spec = code.functions.call_model_fn(features, labels, mode, config)
        creator = tf.train.ChiefSessionCreator(spec.scaffold, config=code.plan.session_config())
        hooks = [
            hook
            for hook in (*spec.training_chief_hooks, *spec.training_hooks)
            if not isinstance(hook, tf.train.CheckpointSaverHook)
        ]
        with tf.train.MonitoredSession(creator, hooks) as session:
            bare_session = session.run_step_fn(lambda step_context: step_context.session)
            if iterator:
                bare_session.run(iterator.initializer)
            timed = profiling.time_parts(
                bare_session.run, session.run, batch, spec.train_op, seconds
            )
            return timed._replace(verdict=_verdict(timed))
        raise RuntimeError("the training input has run out. End it with .repeat()")


def _verdict(profile: profiling.Profile) -> str:
    """Says whether the input or the step limits the round, and what to change."""
    lost_to_input = profile.lost_to_input
    if profile.input_alone > profile.step_alone or lost_to_input > 0.2:
        return (
            f"the input costs {lost_to_input:.0%} of this round's time. In train_input_fn, batch "
            "before mapping, give `map` its num_parallel_calls, `cache` what never changes, and "
            "end with `prefetch`."
        )
    return (
        f"the step limits this round, most of all {profile.ops[0][0]}, and the input keeps up. "
        "Lower Round.batch_size or the model's size, or raise runtime.threads if cores are free."
    )
