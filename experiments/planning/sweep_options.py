"""The `sweep.*` settings that control a hyperparameter search: its space, method and trials."""

import dataclasses
import itertools
from typing import Dict, List, Optional, Sequence

import gin

from naive_student.base import settings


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
        """Returns the bindings of each run of a trial, by the suffix of its folder's name."""
        seeds = {f"_seed_{seed}": [f"experiment.seed = {seed}"] for seed in self.seeds or ()}
        folds = {
            f"_fold_{fold}": [f"dataset.folds = {self.folds}", f"dataset.fold = {fold}"]
            for fold in range(self.folds or 0)
        }
        return {
            seed + fold: [*seeds.get(seed, ()), *folds.get(fold, ())]
            for seed, fold in itertools.product(seeds or [""], folds or [""])
        }
