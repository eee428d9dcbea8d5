"""Plans a warm start: which variables are loaded, from a checkpoint or from pretrained weights."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Collection, Dict, Iterable, List, Mapping, Optional, Sequence

import gin
import numpy as np
import safetensors.numpy

from naive_student.base import errors, files, settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, network
from naive_student.estimators.tasks.model import Shapes
from naive_student.estimators.training import checkpoints

ANY_SHAPE = (-1,)  # That of something which grows, such as a table.


def read(backbone: base.Backbone, path: Path) -> Dict[str, np.ndarray]:
    """Reads a safetensors file and converts it for a backbone.

    Returns:
      float32 weights, by the names of the network's variables.

    Raises:
      InputError: If the file cannot be read.
    """
    try:
        tensors = safetensors.numpy.load_file(str(path))
    except Exception as error:  # safetensors raises several kinds, bare ones too.
        raise errors.InputError(
            f"{path} cannot be read as weights ({error}). Use a whole .safetensors file of "
            "float32 or float16."
        ) from error
    converted = backbone.convert(tensors)
    return {
        f"{network.BACKBONE}/{name}": value.astype(np.float32) for name, value in converted.items()
    }


def as_checkpoint(backbone: base.Backbone, path: Path) -> Path:
    """Returns the prefix of a checkpoint in the cache that holds what `read` gives.

    The checkpoint is named by the converted weights themselves, so no change to the file or to
    the converter can go unnoticed. A damaged one is written again.
    """
    weights = read(backbone, path)
    digests = [
        (name, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        for name, value in sorted(weights.items())
    ]
    prefix = files.cache_path("weights", files.digest_of(digests), "") / "weights"
    try:
        checkpoints.read(prefix)
    except checkpoints.DamagedCheckpoint:
        with files.replacing(prefix.parent) as folder:
            folder.mkdir()
            checkpoints.write(folder / prefix.name, weights)
    return prefix


@gin.configurable("warm_start")
@dataclasses.dataclass(frozen=True)
class WarmStart(settings.Settings):
    """Exceptions to loading every weight of a warm start under its own name.

    Attributes:
      skip: Variables or scopes that start afresh: 'backbone', 'decoder', 'heads', or any below.
      rename: The checkpoint's name for a variable or scope, by its name in this network.
    """

    GIN_NAME = "warm_start"

    skip: Sequence[str] = ()
    rename: Optional[Mapping[str, str]] = None

    def plan(
        self, shapes: Shapes, stored_shapes: Shapes, source: str, scope: Optional[str] = None
    ) -> Dict[str, str]:
        """Matches the model's variables with a checkpoint's.

        Args:
          shapes: Of the model's variables, by name.
          stored_shapes: Of the checkpoint's.
          source: Names the checkpoint in messages.
          scope: The only part that the checkpoint is meant to hold, if it holds only one.

        Returns:
          For each variable to load, its name in the checkpoint.

        Raises:
          InputError: If one is missing or has another shape, or the settings make no sense.
        """
        rename = self.rename or {}
        _check_prefixes("skip", self.skip, shapes)
        _check_prefixes("rename", rename, shapes)
        stored_names = {}
        for name in shapes:
            if (scope is None or _is_within(name, scope)) and not _prefixes_of(name, self.skip):
                prefix = max(_prefixes_of(name, rename), key=len, default="")
                stored_names[name] = rename.get(prefix, "") + name[len(prefix) :]
        mismatched = [
            name
            for name, stored_name in stored_names.items()
            if stored_name not in stored_shapes
            or shapes[name] not in (stored_shapes[stored_name], ANY_SHAPE)
        ]
        if mismatched:
            first, parts = mismatched[0], sorted({name.partition("/")[0] for name in mismatched})
            stored_shape = stored_shapes.get(stored_names[first])
            fix = "Use the same network as the source"
            if not all(name.partition("/")[0] in parts for name in stored_names):
                skip = [*self.skip, *parts]
                fix += f", or start those parts afresh with warm_start.skip = {skip}"
            raise errors.InputError(
                f"{source} does not fit the network in {len(mismatched)} variables: {first} is "
                f"{list(shapes[first])} here, and is "
                f"{'missing' if stored_shape is None else list(stored_shape)} there. {fix}."
            )
        if not stored_names:
            cause = "warm_start.skip leaves nothing" if self.skip else "The model has no weights"
            raise errors.InputError(f"{cause} to load. Set Round.warm_start_from = None instead.")
        if len(set(stored_names.values())) < len(stored_names):
            raise errors.InputError(
                "warm_start.rename gives two variables one source. Give each its own."
            )
        return stored_names


def _is_within(name: str, prefix: str) -> bool:
    """Whether `prefix` is this variable's name, or a scope around it."""
    return f"{name}/".startswith(f"{prefix.rstrip('/')}/")


def _prefixes_of(name: str, prefixes: Iterable[str]) -> List[str]:
    return [prefix for prefix in prefixes if _is_within(name, prefix)]


def _check_prefixes(setting: str, prefixes: Iterable[str], names: Collection[str]) -> None:
    for prefix in prefixes:
        if not any(_is_within(name, prefix) for name in names):
            scopes = {name.rsplit("/", n)[0] for name in names for n in range(name.count("/") + 1)}
            raise errors.InputError(
                f"warm_start.{setting}: '{prefix}' matches no variable. "
                f"{errors.suggest(prefix, scopes)}"
            )


def estimator_settings(prefix: Path, plan: Mapping[str, str]) -> tf.estimator.WarmStartSettings:
    """Returns settings that load exactly the variables of a `WarmStart.plan` from a checkpoint."""
    return tf.estimator.WarmStartSettings(
        str(prefix),
        # A canned Estimator's variables are partitioned, if only into one part.
        vars_to_warm_start=[rf"{re.escape(name)}(/part_\d+)?:0$" for name in plan],
        var_name_to_prev_var_name={name: stored for name, stored in plan.items() if name != stored},
    )
