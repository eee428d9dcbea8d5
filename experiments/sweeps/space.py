"""What a sweep varies."""

import dataclasses
import itertools
from typing import Any, Dict, Iterator, List, Mapping, Optional, Sequence

import gin

from naive_student import errors, settings
from naive_student.experiments.planning import gin_parser

_SPACE = "sweep.space"
_LOG = "log"


@gin.configurable("sweep")
@dataclasses.dataclass(frozen=True)
class Sweep(settings.Settings):
    """Each trial is run once for each seed and fold.

    Attributes:
      space: By binding, a [list] of choices, or a range as (low, high) or (low, high, 'log').
      method: 'grid', 'random' or 'tpe'.
      trials: How many to run. None takes the whole grid, or 20.
      seeds: Values of `experiment.seed`. None leaves it as it is.
      folds: Cross-validates on this many folds of the train labels.
      sampler_seed: Decides the random draws of the search.
    """

    GIN_NAME = "sweep"

    space: Optional[dict] = None
    method: str = "grid"
    trials: Optional[int] = None
    seeds: Optional[Sequence[int]] = None
    folds: Optional[int] = None
    sampler_seed: int = 0

    def check(self) -> None:
        self.one_of("method", ("grid", "random", "tpe"))
        self.at_least(1, "trials")
        self.at_least(2, "folds")
        self.require("sampler_seed", 0 <= self.sampler_seed < 2**31, f"from 0 to {2**31 - 1}")
        distinct = self.seeds is None or 0 < len(set(self.seeds)) == len(self.seeds)
        self.require("seeds", distinct, "one or more seeds, without repeats")

    def repeats(self) -> Dict[str, List[str]]:
        """Returns the bindings of each run of a trial, by the end of its folder's name."""
        seeds = {f"_seed_{seed}": [f"experiment.seed = {seed}"] for seed in self.seeds or ()}
        folds = {
            f"_fold_{fold}": [f"dataset.folds = {self.folds}", f"dataset.fold = {fold}"]
            for fold in range(self.folds or 0)
        }
        return {
            seed + fold: [*seeds.get(seed, ()), *folds.get(fold, ())]
            for seed, fold in itertools.product(seeds or [""], folds or [""])
        }


class Space:
    """The search space. Choices are kept as gin text, so that they may be @references."""

    def __init__(self, config_text: str, options: Sweep) -> None:
        found = gin_parser.read([], [config_text]).bindings
        given = next((binding.value for binding in found if binding.key == _SPACE), None) or {}
        if not isinstance(given, dict):
            raise errors.InputError(f"Write {_SPACE} as a {{dictionary}}, and not as a macro.")
        self.choices: Dict[str, List[str]] = {}
        self.ranges: Dict[str, Sequence[Any]] = {}
        for key, values in given.items():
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
        for key, owner in (("experiment.seed", options.seeds), ("dataset.fold", options.folds)):
            if owner and key in given:
                raise errors.InputError(f"{_SPACE} and sweep.* both set {key}. Remove one.")
        if not given and len(options.repeats()) == 1:
            raise errors.InputError(
                f"There is nothing to sweep. Set {_SPACE}, sweep.seeds or sweep.folds, as in "
                f"{_SPACE} = {{'optimizer.learning_rate': [1e-3, 3e-3]}}."
            )
        self.trials = options.trials or 20
        if options.method == "grid" or not given:
            self.trials = len(list(itertools.islice(self.grid(), options.trials)))

    def grid(self) -> Iterator[Dict[str, str]]:
        return (dict(zip(self.choices, row)) for row in itertools.product(*self.choices.values()))

    def extremes(self) -> List[List[str]]:
        """Returns each choice and each end of a range, with the first value of everything else."""
        values = {**self.choices, **{k: list(map(repr, r[:2])) for k, r in self.ranges.items()}}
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
    return [f"{key} = {value}" for key, value in point.items()]
