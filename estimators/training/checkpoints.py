"""Reads, writes, verifies and prunes TensorFlow checkpoints, and recovers from damaged ones.

A checkpoint is named by the prefix of its files' paths, such as `<model_dir>/model.ckpt-100`.
"""

import glob
import re
import shutil
from pathlib import Path
from typing import Callable, Collection, Dict, List, Mapping, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.base.compat import cpu_session, tf
from naive_student.estimators import tf_internals
from naive_student.hooks import saver

GLOBAL_STEP = "global_step"
SET_ASIDE = "set_aside"  # The folder in a model_dir for checkpoints that must not be used.


class DamagedCheckpoint(Exception):
    """A checkpoint is incomplete, fails its checksums, or is not finite."""


def check_path(path: Path, setting: str) -> None:
    """Refuses a path under which TensorFlow could not find a checkpoint again.

    Args:
      path: A folder or a prefix.
      setting: The flag or setting that gave the path, for the message.

    Raises:
      InputError: If it has a character of a glob pattern, or a byte that is not UTF-8.
    """
    match = re.search(r"[\[\]*?\\\udc80-\udcff]", str(path.absolute()))
    if match:
        raise errors.InputError(
            f"{setting}: {path.absolute()} has a '{match[0]}' in it, and TensorFlow cannot find "
            "checkpoints under such a path. Choose one without [ ] * ? or a backslash."
        )


def prefix_at_step(model_dir: Path, step: int) -> Path:
    """Returns the prefix of the checkpoint of a step, whether or not it exists."""
    return model_dir / f"{saver.BASENAME}-{step}"


def files_of(prefix: Path) -> List[Path]:
    """Lists those of a checkpoint's index and data files that exist."""
    name = glob.escape(prefix.name)
    return sorted([*prefix.parent.glob(f"{name}.index"), *prefix.parent.glob(f"{name}.data-*")])


def digest(prefix: Path) -> str:
    """Returns the SHA-256 of a checkpoint's files."""
    return files.digest_files(files_of(prefix))


def saved_steps(model_dir: Path) -> List[int]:
    """Lists the steps that have an index or a data file, whole or not, oldest first."""
    pattern = re.compile(re.escape(saver.BASENAME) + r"-(\d+)\.(index|data-\d+-of-\d+)")
    matches = (pattern.fullmatch(path.name) for path in model_dir.glob(f"{saver.BASENAME}-*"))
    return sorted({int(match[1]) for match in matches if match})


def read(prefix: Path) -> Dict[str, np.ndarray]:
    """Returns every tensor by name, which also verifies: nothing less finds a flipped bit.

    Raises:
      DamagedCheckpoint: If it is missing, incomplete, fails a checksum or is not finite.
    """
    try:
        reader = tf.train.NewCheckpointReader(str(prefix))
        tensors = {
            name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()
        }
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        bad_checksum = "checksum" in str(error).lower()
        cause = "a checksum is wrong" if bad_checksum else "a file is missing or cut short"
        raise DamagedCheckpoint(cause) from error
    if not tensors:
        raise DamagedCheckpoint("it is empty")
    for name, value in sorted(tensors.items()):
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise DamagedCheckpoint(f"{name} is not finite")
    return tensors


def keys_by_name(prefix: Path) -> Dict[str, str]:
    """Returns each variable's key. That is its name, but where Keras has saved by object."""
    keys = [key for key, _ in tf.train.list_variables(str(prefix))]
    is_by_object = "_CHECKPOINTABLE_OBJECT_GRAPH" in keys
    return tf_internals.object_keys(str(prefix)) if is_by_object else dict(zip(keys, keys))


def shapes(prefix: Path) -> Dict[str, Tuple[int, ...]]:
    """Returns each variable's shape, by its name."""
    by_key = dict(tf.train.list_variables(str(prefix)))
    return {name: tuple(by_key[key]) for name, key in keys_by_name(prefix).items() if key in by_key}


def write(prefix: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Writes arrays by name as a checkpoint, and forces it to disk."""
    names = sorted(tensors)
    with tf.Graph().as_default(), cpu_session() as session:
        inputs = [tf.placeholder(tf.as_dtype(tensors[name].dtype)) for name in names]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            tensors=inputs,
        )
        session.run(save, {tensor: tensors[name] for tensor, name in zip(inputs, names)})
    for path in files_of(prefix):
        files.sync(path)


def copy(source: Path, prefix: Path) -> None:
    """Copies a checkpoint's files, and forces them to disk."""
    remove(prefix)
    for path in files_of(source):
        with files.replacing(Path(f"{prefix}{path.name[len(source.name) :]}")) as temporary:
            shutil.copyfile(path, temporary)


def read_or_set_aside(
    model_dir: Path, step: int, warn: Callable[[str], None]
) -> Optional[Dict[str, np.ndarray]]:
    """Returns a step's tensors. If they are damaged, sets them aside, warns and returns None."""
    prefix = prefix_at_step(model_dir, step)
    try:
        return read(prefix)
    except DamagedCheckpoint as error:
        set_aside(model_dir, step)
        warn(
            f"{prefix} is damaged ({error}). It is set aside in {SET_ASIDE}/, "
            "and the round falls back on what else it has saved."
        )
        return None


def recover(model_dir: Path, warn: Callable[[str], None]) -> Optional[int]:
    """Makes the newest intact checkpoint the latest, and sets the damaged ones after it aside.

    Args:
      model_dir: The Estimator's.
      warn: Gets a message for each damaged checkpoint.

    Returns:
      Its step, or None if no checkpoint is intact.
    """
    remove_temporary_files(model_dir)
    # The `checkpoint` file is written anew, as TensorFlow takes a garbled one for a fresh start.
    for step in reversed(saved_steps(model_dir)):
        if read_or_set_aside(model_dir, step, warn):
            saver.write_checkpoint_state(model_dir, prefix_at_step(model_dir, step).name)
            return step
    saver.write_checkpoint_state(model_dir, None)
    return None


def set_aside(model_dir: Path, step: int) -> None:
    """Moves a checkpoint into set_aside/, where it can be inspected but is never loaded."""
    (model_dir / SET_ASIDE).mkdir(exist_ok=True)
    for path in files_of(prefix_at_step(model_dir, step)):
        path.replace(model_dir / SET_ASIDE / path.name)


def remove_temporary_files(model_dir: Path) -> None:
    """Deletes what interrupted writes left behind."""
    files.remove_partial_files(model_dir)
    for pattern in (f"{saver.BASENAME}-*_temp*", "*.tempstate*"):
        for path in model_dir.glob(pattern):
            files.remove(path)


def remove(prefix: Path) -> None:
    """Deletes a checkpoint, if it is there."""
    for path in files_of(prefix):
        files.remove(path)


def prune(model_dir: Path, keep: Collection[int]) -> None:
    """Deletes the checkpoints of all steps but those in `keep`."""
    for step in saved_steps(model_dir):
        if step not in keep:
            remove(prefix_at_step(model_dir, step))
