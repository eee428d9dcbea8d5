"""Reads, verifies, sets aside and prunes checkpoints. Each is named by its path prefix."""

import glob
import re
from pathlib import Path
from typing import Callable, Collection, Dict, List, Mapping, Optional

import numpy as np

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.hooks import saver

GLOBAL_STEP = "global_step"
SET_ASIDE = "set_aside"


class DamagedCheckpoint(Exception):
    """A checkpoint is incomplete, fails its checksums, or is not finite."""


def check_path(path: Path, what: str) -> None:
    """Refuses a path under which TensorFlow could not find a checkpoint again."""
    found = re.search(r"[\[\]*?\\\udc80-\udcff]", str(path.absolute()))
    if found:
        raise errors.InputError(
            f"{what}: {path.absolute()} has a '{found[0]}' in it, and TensorFlow cannot find "
            "checkpoints under such a path. Choose one without [ ] * ? or a backslash."
        )


def prefix_at_step(model_dir: Path, step: int) -> Path:
    return model_dir / f"{saver.BASENAME}-{step}"


def files_of(prefix: Path) -> List[Path]:
    name = glob.escape(prefix.name)
    return sorted([*prefix.parent.glob(f"{name}.index"), *prefix.parent.glob(f"{name}.data-*")])


def digest(prefix: Path) -> str:
    return files.digest_files(files_of(prefix))


def saved_steps(model_dir: Path) -> List[int]:
    """Lists the steps that have an index or a data file, whole or not, oldest first."""
    pattern = re.compile(re.escape(saver.BASENAME) + r"-(\d+)\.(index|data-\d+-of-\d+)")
    matches = (pattern.fullmatch(path.name) for path in model_dir.glob(f"{saver.BASENAME}-*"))
    return sorted({int(match[1]) for match in matches if match})


def read(prefix: Path) -> Dict[str, np.ndarray]:
    """Returns every tensor, or raises DamagedCheckpoint.

    Nothing short of reading them finds a flipped bit.
    """
    try:
        reader = tf.train.NewCheckpointReader(str(prefix))
        tensors = {
            name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()
        }
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        cause = (
            "a checksum is wrong" if "hecksum" in str(error) else "a file is missing or cut short"
        )
        raise DamagedCheckpoint(cause) from error
    if not tensors:
        raise DamagedCheckpoint("it is empty")
    for name, value in sorted(tensors.items()):
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise DamagedCheckpoint(f"{name} is not finite")
    return tensors


def write(prefix: Path, tensors: Mapping[str, np.ndarray]) -> None:
    names = sorted(tensors)
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = [tf.placeholder(tf.as_dtype(tensors[name].dtype)) for name in names]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            tensors=inputs,
        )
        session.run(save, {fed: tensors[name] for fed, name in zip(inputs, names)})
    for path in files_of(prefix):
        files.sync(path)


def read_or_set_aside(
    model_dir: Path, step: int, warn: Callable[[str], None]
) -> Optional[Dict[str, np.ndarray]]:
    try:
        return read(prefix_at_step(model_dir, step))
    except DamagedCheckpoint as error:
        set_aside(model_dir, step)
        warn(
            f"{prefix_at_step(model_dir, step)} is damaged ({error}). It is set aside in {SET_ASIDE}/, "
            "and the round falls back on what else it has saved."
        )
        return None


def recover(model_dir: Path, warn: Callable[[str], None]) -> Optional[int]:
    """Makes the newest sound checkpoint the latest, and returns its step."""
    remove_temporary_files(model_dir)
    sound = (
        step
        for step in reversed(saved_steps(model_dir))
        if read_or_set_aside(model_dir, step, warn)
    )
    latest = next(sound, None)
    # Whatever the `checkpoint` file said: TensorFlow takes a garbled one for a fresh start.
    saver.write_checkpoint_state(
        model_dir, None if latest is None else prefix_at_step(model_dir, latest).name
    )
    return latest


def set_aside(model_dir: Path, step: int) -> None:
    (model_dir / SET_ASIDE).mkdir(exist_ok=True)
    for path in files_of(prefix_at_step(model_dir, step)):
        path.replace(model_dir / SET_ASIDE / path.name)


def remove_temporary_files(model_dir: Path) -> None:
    """Deletes what interrupted writes left behind."""
    files.remove_partial_files(model_dir)
    for pattern in (f"{saver.BASENAME}-*_temp*", "*.tempstate*"):
        for path in model_dir.glob(pattern):
            files.remove(path)


def prune(model_dir: Path, keep: Collection[int]) -> None:
    for step in saved_steps(model_dir):
        if step not in keep:
            for path in files_of(prefix_at_step(model_dir, step)):
                files.remove(path)
