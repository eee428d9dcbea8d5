"""Calls a user's `model_fn` and `input_fn`s with the arguments that each asks for."""

import contextlib
import dataclasses
import inspect
import os
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Optional, Set, Tuple

import gin

from naive_student.base import errors
from naive_student.base.compat import AnyDataset, tf
from naive_student.estimators.custom import first_weights, user_code
from naive_student.hooks import image_summaries

START_STEP = "start_step"
ENDLESS, UNKNOWN_LENGTH = -1, -2  # TensorFlow's cardinalities of such Datasets.


class MissingParam(KeyError):
    """A key that `params` lacks."""

    def __str__(self) -> str:
        return f"params has no {self.args[0]!r}. Add it with Workload.params, or use a gin binding"


class Params(dict):
    """The `params` of one call. It notes which keys are looked up, in `keys_read`."""

    def __init__(self, values: Mapping[str, Any], keys_read: Set[str]) -> None:
        super().__init__(values)
        self.keys_read = keys_read

    def __getitem__(self, key: str) -> Any:
        self.keys_read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.keys_read.add(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        """Being defined, it has `dict(params)` and `**params` look each key up."""
        return super().__iter__()

    def items(self) -> Any:
        return dict(self).items()

    def copy(self) -> "Params":
        return Params(dict(super().items()), self.keys_read)

    def __missing__(self, key: str) -> Any:
        raise MissingParam(key)


def takes(function: Callable, argument: str) -> bool:
    """Whether a function names this argument. TensorFlow cannot see that through gin's wrapper."""
    return argument in inspect.signature(function).parameters


def features_and_labels(input_result: Any) -> Tuple[Any, Any]:
    """Turns what an `input_fn` returns into one batch, as the Estimator does."""
    if is_dataset(input_result):
        input_result = tf.data.make_initializable_iterator(input_result).get_next()
    if input_result is None:
        raise errors.InputError("it returns None. Return a tf.data.Dataset.")
    if not isinstance(input_result, (list, tuple)):
        return input_result, None
    if len(input_result) != 2:
        raise errors.InputError(
            f"a batch has {len(input_result)} parts. Give (features, labels), or the features "
            "alone. Either may be a dict."
        )
    return input_result[0], input_result[1]


def is_dataset(input_result: Any) -> bool:
    """Whether an `input_fn` has returned a Dataset, and not tensors."""
    return isinstance(input_result, AnyDataset)


@dataclasses.dataclass
class Functions:
    """One round's `model_fn`, and the `params` that it and the `input_fn`s get.

    Attributes:
      model_fn: The user's.
      params: Each call gets a copy.
      keys_read: Those of `params` that any call has looked up so far.
      begins_round: Whether the next TRAIN graph has no checkpoint to start from.
      eval_split: `params['split']` in EVAL mode.
    """

    model_fn: Callable
    params: Mapping[str, Any]
    keys_read: Set[str] = dataclasses.field(default_factory=set)
    begins_round: bool = False
    eval_split: str = "val"

    def call_model_fn(
        self, features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
    ) -> tf.estimator.EstimatorSpec:
        """Builds one mode's graph. Any exception becomes a CodeError with the user's line."""
        with user_code.explained(f"building the {_mode_name(mode)} graph", self.model_fn):
            if labels is not None and not takes(self.model_fn, "labels"):
                raise errors.InputError(
                    "the input has labels, and the model_fn takes none. Add that argument."
                )
            offered = {"labels": labels, "mode": mode, "config": config}
            loads = self.begins_round and mode == tf.estimator.ModeKeys.TRAIN
            with first_weights.of_inner_estimators(loads):
                spec = self.model_fn(features=features, **self._arguments(self.model_fn, offered))
            if not isinstance(spec, tf.estimator.EstimatorSpec):
                is_for_tpu = hasattr(spec, "as_estimator_spec")
                fix = "its .as_estimator_spec()" if is_for_tpu else "a tf.estimator.EstimatorSpec"
                raise errors.InputError(
                    f"the model_fn returns {type(spec).__name__}. Return {fix}."
                )
            if spec.mode != mode:
                raise errors.InputError(
                    f"the model_fn returns a spec for {_mode_name(spec.mode)}. Pass `mode` on."
                )
            if loads:
                first_weights.from_keras_session(spec.loss, Path(config.model_dir))
            return spec

    def call_input_fn(
        self,
        input_fn: Callable,
        mode: str,
        config: tf.estimator.RunConfig,
        start_step: int = 0,
        keys_read: Optional[Set[str]] = None,
    ) -> Any:
        """Returns an input's Dataset or tensors. `keys_read` gets the keys that it looks up."""
        offered = {"mode": mode, "config": config, START_STEP: start_step}
        keys_read = set() if keys_read is None else keys_read
        with user_code.explained(f"building the {_mode_name(mode)} input", input_fn):
            input_result = input_fn(**self._arguments(input_fn, offered, keys_read))
        self.keys_read.update(keys_read)
        return input_result

    def _arguments(
        self, function: Callable, offered: Mapping[str, Any], keys_read: Optional[Set[str]] = None
    ) -> Mapping[str, Any]:
        bound: Mapping[str, Any] = {}
        with contextlib.suppress(ValueError, TypeError):  # It is no configurable.
            # The argument would silently take the place of a binding such as `model_fn.params`.
            bound = gin.get_bindings(function).get("params") or {}
        modes = tf.estimator.ModeKeys
        split = {modes.TRAIN: "train", modes.EVAL: self.eval_split}.get(offered["mode"])
        folder = os.path.join(offered["config"].model_dir, f"eval_{self.eval_split}")
        values = {"split": split, image_summaries.FOLDER_PARAM: folder, **bound, **self.params}
        params = Params(values, self.keys_read if keys_read is None else keys_read)
        offered = {**offered, "params": params}
        return {name: value for name, value in offered.items() if takes(function, name)}


def _mode_name(mode: str) -> str:
    return "PREDICT" if mode == tf.estimator.ModeKeys.PREDICT else mode.upper()
