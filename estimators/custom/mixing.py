"""Mixes stored pseudo-labelled examples into the batches of a user's own training input."""

import dataclasses
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, teacher, user_code
from naive_student.input_fns.loading import stored_rows

FEATURES, LABELS = "features", "labels"
_PRESENT = " (present)"  # Ends the name of the column that says where a sparse one has values.
_SEED, _PICKS = "seed", "picks"


@dataclasses.dataclass(frozen=True)
class Column:
    """The name of a tensor's dtype, and the shape of one of its rows, as far as that is known."""

    dtype: str
    shape: Optional[List[Optional[int]]]

    @classmethod
    def of(cls, tensor: tf.Tensor) -> "Column":
        """Describes a batched tensor."""
        return cls(tensor.dtype.name, tensor.shape.as_list()[1:] if tensor.shape.ndims else None)

    def shape_after(self, *sizes: Optional[int]) -> tf.TensorShape:
        """Returns the shape with some axes in front."""
        return tf.TensorShape(None if self.shape is None else [*sizes, *self.shape])


def as_columns(features: Any, labels: Any = None) -> Dict[str, tf.Tensor]:
    """Flattens a batch into dense tensors, with names such as 'features/image' and 'labels'."""
    columns = {}
    for name, value in teacher.by_name({FEATURES: features, LABELS: labels}).items():
        if isinstance(value, tf.SparseTensor):
            marks = tf.SparseTensor(
                value.indices, tf.fill(tf.shape(value.values), True), value.dense_shape
            )
            for key, sparse in ((name, value), (name + _PRESENT, marks)):
                columns[key] = tf.sparse.to_dense(sparse, tf.zeros([], sparse.dtype), False)
        elif isinstance(value, tf.Tensor) and value.shape.ndims != 0:
            columns[name] = value
        elif value is not None:
            raise errors.InputError(
                f"{name} is not a dense or sparse tensor with a row for each example. Batch it, "
                "and pad it if it is ragged."
            )
    return columns


def _packed(like: Any, columns: Mapping[str, tf.Tensor], name: str) -> Any:
    """Undoes `as_columns`, for the features or the labels."""
    if isinstance(like, Mapping):
        return {key: _packed(member, columns, f"{name}/{key}") for key, member in like.items()}
    if isinstance(like, (list, tuple)):
        members = [_packed(member, columns, f"{name}/{n}") for n, member in enumerate(like)]
        return type(like)(*members) if hasattr(like, "_fields") else type(like)(members)
    if not isinstance(like, tf.SparseTensor):
        return columns[name]
    indices, shape = tf.where(columns[name + _PRESENT]), tf.shape(columns[name], out_type=tf.int64)
    return tf.SparseTensor(indices, tf.gather_nd(columns[name], indices), shape)


def label_padding(names: Sequence[str], void_label: Optional[float]) -> Dict[str, float]:
    """Returns what fills up the shorter rows of those columns that hold labels."""
    if void_label is None:
        return {}
    return {name: void_label for name in names if name.partition("/")[0] == LABELS}


@dataclasses.dataclass
class Mixer:
    """Makes a student's batches, each as large as the training input's own.

    Attributes:
      columns: Those of the stored examples.
      counts: The human-labelled and the pseudo-labelled rows of a batch.
      seed: Whole numbers below 2 ** 32.
      augment_fn: The user's noise, for the pseudo-labelled rows.
      void_label: What pads labels.
      shards: The stored examples. A graph can be built without any.
    """

    columns: Mapping[str, Column]
    counts: Tuple[int, int]
    seed: Sequence[int]
    augment_fn: Optional[Callable] = None
    void_label: Optional[float] = None
    shards: Sequence[stored_rows.Shard] = ()

    def __call__(self, batches: Any, first: int, stream: int) -> Any:
        """Returns a Dataset if `batches` is one, and otherwise tensors.

        Args:
          batches: What the user's training input has returned.
          first: The number of its first batch.
          stream: Tells apart workers whose inputs choose their own shares.
        """
        columns = {**self.columns, _SEED: Column("int64", []), _PICKS: Column("int32", [])}
        sizes = {_SEED: 2, _PICKS: self.counts[0]}
        blocks = tf.data.Dataset.from_generator(
            lambda: self._blocks([*self.seed, stream], first),
            {name: tf.as_dtype(column.dtype) for name, column in columns.items()},
            {
                name: column.shape_after(None, sizes.get(name, self.counts[1]))
                for name, column in columns.items()
            },
        )
        pseudo = blocks.prefetch(1).flat_map(tf.data.Dataset.from_tensor_slices)
        if not functions.is_dataset(batches):
            return self._mix(batches, tf.data.make_one_shot_iterator(pseudo).get_next())
        if not self.counts[0]:  # Only the structure is needed.
            batches = batches.take(1).cache().repeat()
        mix = tf.autograph.experimental.do_not_convert()(lambda *pair: self._mix(*pair))
        return tf.data.Dataset.zip((batches, pseudo)).map(mix)

    def _padding(self) -> Dict[str, float]:
        return label_padding(list(self.columns), self.void_label)

    def _blocks(self, seed: Sequence[int], first: int) -> Iterator[stored_rows.Columns]:
        (labeled, pseudo), names = self.counts, list(self.columns)
        key = np.random.RandomState(seed).randint(2**30)
        for block in stored_rows.shuffled_batches(
            self.shards, names, self._padding(), pseudo, seed, first
        ):
            numbers = first + np.arange(len(block[names[0]]))
            block[_SEED] = np.stack([np.full_like(numbers, key), numbers], axis=1)
            # A run of the human batch's rows. It starts at a scrambled place, or an input that does
            # not shuffle would always lose the same ones.
            starts = (np.uint64(numbers + key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(34)
            block[_PICKS] = np.int32(starts)[:, None] + np.arange(labeled, dtype=np.int32)
            first += len(numbers)
            yield block

    def _mix(self, batch: Any, pseudo: Mapping[str, tf.Tensor]) -> Tuple[Any, Any]:
        structure = list(zip(functions.features_and_labels(batch), (FEATURES, LABELS)))
        human, picks = as_columns(*batch), pseudo[_PICKS]
        if self.augment_fn:
            with user_code.explained("building the student's noise", self.augment_fn):
                parts = [_packed(like, pseudo, name) for like, name in structure]
                noisy_features, noisy_labels = self.augment_fn(*parts, pseudo[_SEED])
                pseudo = as_columns(noisy_features, noisy_labels)
        picks %= tf.shape(next(iter(human.values())))[0]
        mixed = {}
        for name, value in human.items():
            self._check_fits(name, value, pseudo.get(name))
            both = [tf.gather(value, picks), pseudo[name]]
            if not value.shape[1:].is_fully_defined():
                both = _padded_alike(both, self._padding().get(name))
            mixed[name] = tf.concat(both, 0)
            mixed[name].set_shape(Column.of(value).shape_after(None))
        features, labels = (_packed(like, mixed, name) for like, name in structure)
        return features, labels

    def _check_fits(self, name: str, human: tf.Tensor, pseudo: Optional[tf.Tensor]) -> None:
        def described(tensor: tf.Tensor) -> str:
            return f"{tensor.dtype.name} {Column.of(tensor).shape_after(None)}"

        if (
            pseudo is None
            or pseudo.dtype != human.dtype
            or not pseudo.shape[1:].is_compatible_with(human.shape[1:])
        ):
            source = "pseudo_label_fn" if name.startswith(LABELS) else "unlabeled_input_fn"
            raise errors.InputError(
                f"{name} is {described(human)} in the training input, and "
                f"{'missing' if pseudo is None else described(pseudo)} in the pseudo-labelled "
                f"examples. Make them alike, in Workload.{source} or Workload.augment_fn."
            )


def _padded_alike(tensors: List[tf.Tensor], filler: Optional[float]) -> List[tf.Tensor]:
    """Pads the rows of two batches to the same size."""
    sides = [tf.shape(tensor)[1:] for tensor in tensors]
    padded = []
    for tensor, own in zip(tensors, sides):
        after = tf.concat([[0], tf.maximum(*sides) - own], 0)
        value = tf.zeros([], tensor.dtype) if filler is None else tf.cast(filler, tensor.dtype)
        padded.append(tf.pad(tensor, tf.stack([0 * after, after], 1), constant_values=value))
    return padded
