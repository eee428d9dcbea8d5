"""Gives the trainer a user's `model_fn` and `input_fn`s for one round."""

import re
from pathlib import Path
from typing import Any, Dict, Mapping, Optional, Tuple

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import eval_spec, first_weights, user_code
from naive_student.estimators.custom.train_spec import TrainInput, TrainSpecBuilder
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.estimator import ModelFunction
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.training import checkpoints
from naive_student.experiments.rounds import base
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.rounds.custom.round_code import VAL, RoundCode
from naive_student.experiments.store import pseudo_rows
from naive_student.experiments.store.workload_record import RoundFacts
from naive_student.hooks import nan_guard

# How `tf.check_numerics` and a histogram summary report a value that is not finite.
_NOT_FINITE = re.compile(r"Tensor had (NaN|Inf)|(Nan|Infinity) in summary histogram")


class CustomTrainingSetup(base.TrainingSetup):
    """Each attempt at the round asks for a `model_fn` and a training input, in either order."""

    KEEPS_WHOLE_CHECKPOINT = True  # The EVAL graph may restore from any of its variables.

    def __init__(self, context: Context, code: RoundCode, facts: RoundFacts) -> None:
        self._context, self._code, self._facts = context, code, facts
        self.shapes = {name: tuple(shape) for name, shape in facts.shapes.items()}
        self.eval_input_fn = code.eval_input_fn(VAL)
        self._builder = TrainSpecBuilder(code.functions, context.plan.steps)
        self._warm_start: Tuple[Path, Dict[str, str]] = (Path(), {})

    def model_fn(self, attempt: base.Attempt) -> ModelFunction:
        _, stop, _, rate_factors, hooks, distribution = attempt
        functions, reporter = self._code.functions, self._context.reporter
        rate_factor = rate_factors[-1][1] if rate_factors else 1.0
        functions.params = {**functions.params, "rate_factor": rate_factor}
        builder = self._builder = TrainSpecBuilder(
            functions, stop, hooks, rate_factors, distribution, self._on_skip
        )

        def model_fn(
            features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
        ) -> tf.estimator.EstimatorSpec:
            if mode == tf.estimator.ModeKeys.TRAIN:
                functions.begins_round = not checkpoints.saved_steps(self._context.folder.path)
                spec = builder.build(self._train_input, features, labels, config)
                scaffold = first_weights.with_resources(spec.scaffold, *self._warm_start)
                return spec._replace(scaffold=scaffold)
            max_batches = self._facts.eval_steps[VAL]
            return eval_spec.build(functions, features, labels, config, max_batches, reporter.warn)

        return model_fn

    def train_input_fn(self, attempt: base.Attempt) -> TrainInput:
        start, stop, batch_at, *_, distribution = attempt
        shards = pseudo_rows.kept_shards(self._context.folder) if self._facts.student else ()
        self._train_input = TrainInput(
            self._code.functions,
            self._code.train_input_fn,
            start,
            stop,
            batch_at,
            distribution or Distribution(),
            self._code.mixer(self._facts.student, shards),
        )
        return self._train_input

    def warm_start_source(self) -> Tuple[Path, Dict[str, str]]:
        prefix = self._context.warm_start
        assert prefix is not None
        plan = self._context.plan.warm_start.plan(
            self.shapes, checkpoints.shapes(prefix), str(prefix)
        )
        keys = checkpoints.keys_by_name(prefix)
        self._warm_start = prefix, {name: keys[stored] for name, stored in plan.items()}
        return self._warm_start

    def explain(self, error: tf.errors.OpError) -> Exception:
        counter = self._builder.counter
        if counter and _NOT_FINITE.search(error.message):
            return nan_guard.Diverged(counter.step + 1, error.op.name if error.op else "a tensor")
        return error

    def metrics_of(self, eval_result: Mapping[str, Any]) -> Metrics:
        return eval_spec.metrics_of(eval_result)

    def lowers_rate(self) -> bool:
        return bool(self._builder.helper_ops) or "rate_factor" in self._code.functions.keys_read

    def divergence_advice(self, model_dir: Path) -> str:
        return (
            f"Check the input. Then raise rollback.max_tries, or delete {model_dir} and lower the "
            "learning rate or clip the gradients."
        )

    def was_stopped_by_hook(self) -> Optional[bool]:
        return self._builder.counter.was_stopped if self._builder.counter else None

    def early_end_advice(self) -> str:
        place = user_code.definition_of(self._code.train_input_fn)
        return f"Its training input ({place}) has run out. End it with .repeat()."

    def _on_skip(self, done: int, total: int) -> None:
        if self._context.reporter.interrupted:
            raise errors.Interrupted
        self._context.progress("skipping the batches already used", done, total)
