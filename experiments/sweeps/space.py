"""A sweep's search space: the choices and ranges of the gin bindings that it varies."""

import functools
import itertools
import math
import operator
import random
from typing import Any, Callable, Collection, Dict, Hashable, Iterator, List, Mapping, Sequence

from naive_student.base import errors
from naive_student.experiments.planning import gin_internals, gin_parser
from naive_student.experiments.planning.rounds import Sweep

_SPACE = "sweep.space"
_LOG = "log"
_DEFAULT_TRIALS = 20

Point = Dict[str, str]  # Gin text by binding.


class Space:
    """Values are kept as gin text, so that they may be @references.

    Attributes:
      choices: The values of each binding that has a list.
      ranges: (low, high), perhaps with 'log', for each binding that has a range.
      trial_limit: How many trials are asked for. None takes every point.
      trial_count: The most trials that a new sweep runs, as no point is trained twice.
    """

    def __init__(
        self,
        config_text: str,
        options: Sweep,
        unused_keys: Callable[[Point], Collection[str]] = lambda _: (),
    ) -> None:
        """`unused_keys` names the bindings of a point that have no effect, given its others."""
        self._unused_keys = unused_keys
        bindings = gin_parser.parse([], [config_text]).bindings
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
        self.trial_limit = options.trials or (None if options.method == "grid" else _DEFAULT_TRIALS)
        sizes = [len(set(map(_meaning, values))) for values in self.choices.values()]
        sizes += [high - low + 1 for low, high, *_ in filter(_is_whole, self.ranges.values())]
        point_count = functools.reduce(operator.mul, sizes, 1)
        self.trial_count = self.trial_limit or point_count
        if all(map(_is_whole, self.ranges.values())):
            self.trial_count = min(self.trial_count, point_count)

    def identity(self, point: Point) -> Hashable:
        """Returns a value that is equal for points that would train the same models."""
        unused = self._unused_keys(point)
        return frozenset((key, _meaning(text)) for key, text in point.items() if key not in unused)

    def shuffled(self, seed: int, limit: int) -> Iterator[Point]:
        """Yields every point in a random order, or `limit` random points if there are more."""
        generator = random.Random(seed)
        if all(map(_is_whole, self.ranges.values())):
            spans = [range(low, high + 1)[: limit + 1] for low, high, *_ in self.ranges.values()]
            axes = [*self.choices.values(), *(list(map(repr, span)) for span in spans)]
            rows = list(itertools.islice(itertools.product(*axes), limit + 1))
            if len(rows) <= limit:
                generator.shuffle(rows)
                yield from (dict(zip([*self.choices, *self.ranges], row)) for row in rows)
                return
        for _ in range(limit):
            point = {key: generator.choice(values) for key, values in self.choices.items()}
            point.update({key: _draw(generator, bounds) for key, bounds in self.ranges.items()})
            yield point

    def as_parameters(self, point: Point) -> Dict[str, Any]:
        """Returns a point as Optuna holds it: choices as text, and the rest as numbers."""
        return {
            key: (int if _is_whole(self.ranges[key]) else float)(text)
            if key in self.ranges
            else text
            for key, text in point.items()
        }

    def grid(self) -> Iterator[Point]:
        """Yields every combination of the choices."""
        return (dict(zip(self.choices, row)) for row in itertools.product(*self.choices.values()))

    def extremes(self) -> List[Point]:
        """Returns each choice and each end of a range, with the first value of everything else."""
        ends = {key: list(map(repr, bounds[:2])) for key, bounds in self.ranges.items()}
        values = {**self.choices, **ends}
        first = {key: options[0] for key, options in values.items()}
        points = [{**first, key: value} for key in values for value in values[key][1:]]
        return [first, *points]

    def suggest(self, trial: Any) -> Point:
        """Asks an Optuna trial for each value."""
        point = {
            key: trial.suggest_categorical(key, values) for key, values in self.choices.items()
        }
        for key, (low, high, *log) in self.ranges.items():
            if _is_whole((low, high)):
                point[key] = repr(trial.suggest_int(key, low, high, log=bool(log)))
            else:
                point[key] = _rounded(trial.suggest_float(key, low, high, log=bool(log)))
        return point


def _is_whole(bounds: Sequence[Any]) -> bool:
    return isinstance(bounds[0], int) and isinstance(bounds[1], int)


def _rounded(number: float) -> str:
    return repr(float(f"{number:.4g}"))


def _draw(generator: random.Random, bounds: Sequence[Any]) -> str:
    low, high, *log = bounds
    if log:
        number = math.exp(generator.uniform(math.log(low), math.log(high)))
    else:
        number = generator.uniform(low, high)
    return repr(round(number)) if _is_whole(bounds) else _rounded(number)


@functools.lru_cache(maxsize=None)
def _meaning(text: str) -> Hashable:
    """Returns a value that is equal for spellings such as 1 and 1.0, or [1, 2] and (1, 2)."""

    def normalized(value: Any) -> Hashable:
        if isinstance(value, dict):
            return frozenset(map(normalized, value.items()))
        if isinstance(value, (list, tuple)):
            return tuple(map(normalized, value))
        if isinstance(value, gin_parser.Reference) and value.sign == "@":
            (configurable,) = gin_internals.gin_configurables_matching(value.name)
            return f"@{configurable.selector}{'()' if value.is_called else ''}"
        return value if type(value) in (int, float) else repr(value)

    return normalized(gin_parser.parse([], [f"value = {text}"]).bindings[0].value)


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
