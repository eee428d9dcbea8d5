"""Works out exactly which variables a round takes over.

Left to itself, `warm_start_from` loads either too little (no batch norm statistics) or too much
(the step and the optimizer's slots), and says nothing when a pattern matches nothing.
"""

import dataclasses
import re
from pathlib import Path
from typing import Dict, Mapping, Optional, Sequence

import gin

from naive_student import errors, settings
from naive_student.compat import tf
from naive_student.estimators.tasks.model import Shapes

_GIN_MODULE = "naive_student.estimators.warm_start"  # Part of the settings' public gin names.


@gin.configurable("warm_start", module=_GIN_MODULE)
@dataclasses.dataclass(frozen=True)
class WarmStart(settings.Settings):
    """Exceptions to taking over every weight.

    Attributes:
      skip: Variables or scopes that start afresh: 'backbone', 'decoder', 'heads', or any below.
      rename: The checkpoint's name for a variable or scope, by our name.
    """

    GIN_NAME = "warm_start"

    skip: Sequence[str] = ()
    rename: Optional[Mapping[str, str]] = None

    def plan(
        self, ours: Shapes, theirs: Shapes, source: str, scope: Optional[str] = None
    ) -> Dict[str, str]:
        """Returns the stored name of each variable to load, or raises if one does not fit.

        Args:
          ours: The model's variables.
          theirs: The checkpoint's.
          source: Names the checkpoint in messages.
          scope: The only part that the checkpoint is meant to hold, if it holds only one.
        """
        rename = self.rename or {}
        for setting, used in (("skip", self.skip), ("rename", rename)):
            for prefix in used:
                if not any(_within(name, prefix) for name in ours):
                    scopes = {
                        name.rsplit("/", cut)[0]
                        for name in ours
                        for cut in range(name.count("/") + 1)
                    }
                    raise errors.InputError(
                        f"warm_start.{setting}: '{prefix}' matches no variable. "
                        f"{errors.suggest(prefix, scopes)}"
                    )
        loaded = {}
        for name in ours:
            if (scope is None or _within(name, scope)) and not any(
                _within(name, prefix) for prefix in self.skip
            ):
                prefix = max(
                    (prefix for prefix in rename if _within(name, prefix)), key=len, default=""
                )
                loaded[name] = rename.get(prefix, "") + name[len(prefix) :]
        misfits = [name for name, stored in loaded.items() if theirs.get(stored) != ours[name]]
        if misfits:
            first, parts = misfits[0], sorted({name.partition("/")[0] for name in misfits})
            there = f"is {list(theirs[loaded[first]])}" if loaded[first] in theirs else "is missing"
            fix = "Use the same network as the source"
            if not all(name.partition("/")[0] in parts for name in loaded):
                fix += (
                    f", or start those parts afresh with warm_start.skip = {[*self.skip, *parts]}"
                )
            raise errors.InputError(
                f"{source} does not fit the network in {len(misfits)} variables: {first} is "
                f"{list(ours[first])} here, and {there} there. {fix}."
            )
        if not loaded:
            raise errors.InputError(
                "warm_start.skip leaves nothing to load. Set Round.warm_start_from = None instead."
            )
        if len(set(loaded.values())) < len(loaded):
            raise errors.InputError(
                "warm_start.rename gives two variables one source. Give each its own."
            )
        return loaded


def _within(name: str, prefix: str) -> bool:
    return f"{name}/".startswith(f"{prefix.rstrip('/')}/")


def estimator_settings(prefix: Path, plan: Mapping[str, str]) -> tf.estimator.WarmStartSettings:
    return tf.estimator.WarmStartSettings(
        str(prefix),
        vars_to_warm_start=[f"{re.escape(name)}:0$" for name in plan],
        var_name_to_prev_var_name={name: stored for name, stored in plan.items() if name != stored},
    )
