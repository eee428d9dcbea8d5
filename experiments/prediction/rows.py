"""`predict` for a user's own model: a file of rows in, and predictions.jsonl out."""

import contextlib
import dataclasses
import itertools
import json
import re
import warnings
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Mapping, Optional, Sequence, Tuple, Union

import numpy as np

from naive_student.base import errors, files
from naive_student.base.compat import tf
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.custom import exports, json_tensors, teacher
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import clips
from naive_student.experiments.rounds import kinds
from naive_student.experiments.store import models
from naive_student.input_fns.media import live
from naive_student.input_fns.readers import row_files
from naive_student.input_fns.readers.row_files import Row

FILE = "predictions.jsonl"
# What a bare value, NumPy's first array, a first column and a model's lone tensor are called.
_NO_NAMES = {row_files.UNNAMED, "arr_0", "0", "input"}
_MAX_BATCH_ROWS, _MAX_BATCH_VALUES = 256, 1 << 18

_Inputs = Dict[str, np.ndarray]  # One row's.


@dataclasses.dataclass
class _Input:
    """One input of a signature, and where the rows have it.

    Attributes:
      name: The signature's for it.
      info: Its TensorInfo.
      keys: The row's value, or its several cells. With none it takes a TFRecord's bytes.
    """

    name: str
    info: Any
    keys: Sequence[str]

    def __post_init__(self) -> None:
        self.dtype, shape = tf.as_dtype(self.info.dtype), tf.TensorShape(self.info.tensor_shape)
        self.batch_size, *sides = shape.as_list() if shape.ndims else [None]
        self._sides = sides if shape.ndims is not None else None

    def of(self, row: Row) -> np.ndarray:
        """Returns a row's value, or raises InputError."""
        for key in (key for key in self.keys if key not in row.values):
            raise errors.InputError(f"it has no '{key or self.name}'. Give every row one.")
        values = [self._parsed(row.values[key]) for key in self.keys] or [row.record]
        array = self._converted(values if values[1:] else values[0])
        shaped = None if array is None else self._shaped(array)
        if shaped is None:
            sides = ["..."] if self._sides is None else [str(s or "any") for s in self._sides]
            shown = " ".join(str(values if values[1:] else values[0]).split())
            raise errors.InputError(
                f"'{self.name}' must be {self.dtype.name} in the shape [{', '.join(sides)}], and "
                + (f"is {shown[:60]!r}" if array is None else f"has the shape {list(array.shape)}")
                + ". Correct it."
            )
        return shaped

    def _parsed(self, value: Any) -> Any:
        if not isinstance(value, row_files.Cell):
            return value
        if self.dtype != tf.string:
            with contextlib.suppress(ValueError):
                return value.number()
        if self.dtype != tf.string or (self._sides and value.startswith("[")):
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(value if self.dtype == tf.string else value.lower())
        return str(value)

    def _converted(self, value: Any) -> Optional[np.ndarray]:
        if self.dtype == tf.string:
            is_array = isinstance(value, (np.ndarray, np.generic))
            return json_tensors.to_array(value.tolist() if is_array else value, tf.string)
        with contextlib.suppress(ValueError):
            array = np.asarray(value)
            if array.dtype.kind in "biuf":
                converted = array.astype(self.dtype.as_numpy_dtype, copy=False)
                fits = np.isfinite(converted) if self.dtype.is_floating else converted == array
                return converted if fits.all() else None
        return None

    def _shaped(self, array: np.ndarray) -> Optional[np.ndarray]:
        """A flat list, as a tf.Example or a CSV file has it, fills any shape of its size."""
        sides = self._sides
        if sides is None or (
            len(sides) == array.ndim and all(s in (None, n) for s, n in zip(sides, array.shape))
        ):
            return array
        squeezed = [side for side in sides if side != 1]
        if array.ndim <= 1 or list(np.squeeze(array).shape) == squeezed:
            with contextlib.suppress(ValueError):
                return array.reshape([side or -1 for side in sides])
        return None


def predict(
    chosen: models.Choice,
    source: Union[Path, live.Source],
    folder: Path,
    options: clips.Options,
    console: Console,
) -> Dict[str, Any]:
    """Does what `api.predict` does. Earlier predictions that differ are kept under a number."""
    for flag in options.changed():
        raise errors.InputError(f"--{flag} is for the image tasks. Leave it out.")
    if isinstance(source, live.Source):
        raise errors.InputError(
            "--input: a live input is for the image tasks. Give a file of rows."
        )
    model = kinds.of_model(chosen.path).load(chosen.saved_model(), chosen.precision, console)
    rows = row_files.read(source)
    first = next(rows, None)
    if first is None:
        raise errors.InputError(f"--input: {source} has no rows. Give another file.")
    signature, inputs = _choose_signature(model, first, source)
    outputs, count = OutputFolder(folder), 0
    with outputs.locked(console.say), files.temporary_beside(folder / FILE) as temporary:
        outputs.check([FILE])
        files.remove_partial_files(folder)
        with open(temporary, "w", encoding="utf-8") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, of values that are then refused.
            for batch in _batches(itertools.chain([first], rows), inputs, source):
                stream.writelines(_lines(_run(model, signature, inputs, batch, source), len(batch)))
                count += len(batch)
        _keep_earlier(outputs, temporary, console)
        outputs.write({FILE: temporary.replace})
    console.say(f"Wrote {counted(count, 'prediction')} to {folder / FILE}.")
    return {"output_dir": str(folder), "predicted": count, "skipped": 0, "kept": []}


def _keep_earlier(outputs: OutputFolder, new: Path, console: Console) -> None:
    old = outputs.path / FILE
    if old.exists() and files.digest_files([old]) != files.digest_files([new]):
        numbered = (old.with_suffix(f".{number}.jsonl") for number in itertools.count(1))
        kept = next(path for path in numbered if not path.exists())
        old.rename(kept)
        console.say(f"The earlier predictions are now in {kept}.")


def _choose_signature(
    model: exports.SignatureModel, row: Row, source: Path
) -> Tuple[str, List[_Input]]:
    """Takes the default signature, unless only the `model_fn`'s own features are in the row."""
    dense = {
        name: model.signatures[name].inputs
        for name in (exports.DEFAULT_SIGNATURE, "predict", teacher.SIGNATURE)
        if name in model.signatures and all(i.name for i in model.signatures[name].inputs.values())
    }
    for name, infos in dense.items():
        key, info = next(iter(infos.items()))
        takes_records = len(infos) == 1 and info.dtype == tf.string and key not in row.values
        if row.record is not None and takes_records:
            return name, [_Input(key, info, [])]
        keys = {key: _keys_named(key, row.values) for key in infos}
        if all(keys.values()):
            return name, [_Input(key, infos[key], keys[key]) for key in infos]
    for name, infos in dense.items():  # A lone input needs no name.
        key, info = next(iter(infos.items()))
        are_cells = all(isinstance(value, row_files.Cell) for value in row.values.values())
        is_vector = are_cells and len(info.tensor_shape.dim) > 1
        is_unnamed = len(row.values) == 1 and not _NO_NAMES.isdisjoint([key, *row.values])
        if len(infos) == 1 and row.values and (is_vector or is_unnamed):
            return name, [_Input(key, info, list(row.values))]
    wanted = sorted(model.signatures[exports.DEFAULT_SIGNATURE].inputs)
    raise errors.InputError(
        f"{source}, {row.place}: it has {errors.short_list(row.values, 8) or 'no values'}, and the "
        f"model takes {errors.short_list(wanted, 20)}. Give those, or a TFRecord if the model "
        "parses tf.Examples."
    )


def _keys_named(name: str, values: Mapping[str, Any]) -> List[str]:
    """Returns the name itself, or else columns such as x_0, x_1 in the order of their numbers."""
    matches = (re.fullmatch(rf"(?i){re.escape(name)}[_. \[]?(\d+)\]?", key) for key in values)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    in_any_case = [key for key in values if key.lower() == name.lower()]
    return [name] if name in values else in_any_case[:1] or [key for _, key in numbered]


def _batches(
    rows: Iterable[Row], inputs: Sequence[_Input], source: Path
) -> Iterator[List[Tuple[str, _Inputs]]]:
    """Yields neighbouring rows of one shape, each with its place. No row is padded."""

    def converted(row: Row) -> Tuple[str, _Inputs]:
        with errors.prefixed(f"{source}, {row.place}"):
            return row.place, {one.name: one.of(row) for one in inputs}

    def shapes(row: Tuple[str, _Inputs]) -> List[Tuple[int, ...]]:
        return [value.shape for value in row[1].values()]

    for sides, alike in itertools.groupby(map(converted, rows), shapes):
        fitting = _MAX_BATCH_VALUES // max(int(sum(map(np.prod, sides))), 1)
        size = inputs[0].batch_size or min(max(fitting, 1), _MAX_BATCH_ROWS)
        yield from iter(lambda: list(itertools.islice(alike, size)), [])  # noqa: B023, B031


def _run(
    model: exports.SignatureModel,
    signature: str,
    inputs: Sequence[_Input],
    batch: Sequence[Tuple[str, _Inputs]],
    source: Path,
) -> Dict[str, List]:
    """Returns each output as JSON values, one a row."""
    filled = [*batch, *[batch[-1]] * ((inputs[0].batch_size or 0) - len(batch))]
    arrays = {one.name: np.stack([row[one.name] for _, row in filled]) for one in inputs}
    try:
        outputs = model.predict(arrays, signature)
    except errors.InputError as error:
        for row in batch if batch[1:] else ():  # To find the one at fault.
            _run(model, signature, inputs, [row], source)
        raise errors.InputError(f"{source}, {batch[0][0]}: {error.text}") from error
    columns = {}
    for name, output in sorted(outputs.items()):
        array = np.asarray(output)
        if array.shape[:1] != (len(filled),):  # It is one for the whole batch.
            array = np.broadcast_to(array, (len(filled), *array.shape))
        if array.dtype.kind == "f" and not np.isfinite(array).all():  # JSON has no NaN.
            array = np.where(np.isfinite(array), array.astype(object), None)
        is_text = array.dtype.kind in "OS"
        key = "output" if name == teacher.UNNAMED else name
        columns[key] = json_tensors.to_json(array.tolist(), name) if is_text else array.tolist()
    return columns


def _lines(columns: Mapping[str, List], count: int) -> Iterator[str]:
    for values in itertools.islice(zip(*columns.values()), count):
        yield json.dumps(dict(zip(columns, values))) + "\n"
