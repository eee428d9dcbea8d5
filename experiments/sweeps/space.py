"""A sweep's search space: the choices and ranges of the gin bindings that it varies."""

import itertools
from typing import Any, Dict, Iterator, List, Mapping, Sequence

from naive_student import errors
from naive_student.experiments.planning import gin_parser
from naive_student.experiments.planning.sweep_options import Sweep

_SPACE = "sweep.space"
_LOG = "log"


class Space:
    """Values are kept as gin text, so that they may be @references.

    Attributes:
      choices: The values of each binding that has a list.
      ranges: (low, high), perhaps with 'log', for each binding that has a range.
      trial_count: How many trials the sweep runs.
    """

    def __init__(self, config_text: str, options: Sweep) -> None:
        bindings = gin_parser.parse([], [config_text], {}).bindings
        space = next((binding.value for binding in bindings if binding.key == _SPACE), None) or {}
        if not isinstance(space, dict):
            raise errors.InputError(f"Write {_SPACE} as a {{dictionary}}, and not as a macro.")
        self.choices: Dict[str, List[str]] = {}
        self.ranges: Dict[str, Sequence[Any]] = {}
        for key, values in space.items():
            if isinstance(key, str) and isinstance(values, list) and values:
                self.choices[key] = list(dict.fromkeys(map(repr, values)))
            elif isinstance(key, str) and _is_range(values) and options.method != "grid":
                self.ranges[key] = values
            else:
                raise errors.InputError(
                    f"{_SPACE}: {key!r} has {values!r}. Write a quoted binding with a [list] of "
                    "choices. With sweep.method = 'random' or 'tpe', it may have (low, high) or, "
                    "above 0, (low, high, 'log')."
                )
        for key, repeated_over in (
            ("experiment.seed", options.seeds),
            ("dataset.fold", options.folds),
        ):
            if repeated_over and key in space:
                raise errors.InputError(f"{_SPACE} and sweep.* both set {key}. Remove one.")
        if not space and len(options.repeats()) == 1:
            raise errors.InputError(
                f"There is nothing to sweep. Set {_SPACE}, sweep.seeds or sweep.folds, as in "
                f"{_SPACE} = {{'optimizer.learning_rate': [1e-3, 3e-3]}}."
            )
        self.trial_count = options.trials or 20
        if options.method == "grid" or not space:
            self.trial_count = len(list(itertools.islice(self.grid(), options.trials)))

    def grid(self) -> Iterator[Dict[str, str]]:
        """Yields every combination of the choices."""
        return (dict(zip(self.choices, row)) for row in itertools.product(*self.choices.values()))

    def extremes(self) -> List[List[str]]:
        """Returns each choice and each end of a range, with the first value of everything else."""
        ends = {key: list(map(repr, bounds[:2])) for key, bounds in self.ranges.items()}
        values = {**self.choices, **ends}
        first = {key: options[0] for key, options in values.items()}
        points = [{**first, key: value} for key in values for value in values[key][1:]]
        return [as_bindings(point) for point in (first, *points)]

    def suggest(self, trial: Any) -> Dict[str, str]:
        """Asks an Optuna trial for each value."""
        point = {
            key: trial.suggest_categorical(key, values) for key, values in self.choices.items()
        }
        for key, (low, high, *log) in self.ranges.items():
            if isinstance(low, int) and isinstance(high, int):
                point[key] = repr(trial.suggest_int(key, low, high, log=bool(log)))
            else:
                point[key] = repr(
                    float(f"{trial.suggest_float(key, low, high, log=bool(log)):.4g}")
                )
        return point


def _is_range(values: Any) -> bool:
    return (
        isinstance(values, tuple)
        and len(values) > 1
        and all(type(end) in (int, float) for end in values[:2])
        and values[0] < values[1]
        and (values[2:] == () or (values[2:] == (_LOG,) and values[0] > 0))
    )


def as_bindings(point: Mapping[str, str]) -> List[str]:
    """Returns a point of the space as values for --gin_param."""
    return [f"{key} = {value}" for key, value in point.items()]
