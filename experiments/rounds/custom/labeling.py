"""The label stage of a user's own Estimator, and the checks that come before it.

Each worker reads the whole unlabelled input, and labels every n-th shard of it. A shard is final
once written, so a rerun resumes, with any number of workers.
"""

import contextlib
import itertools
from pathlib import Path
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, mixing, pseudo_labeling, user_code
from naive_student.estimators.custom.pseudo_labeling import LabelForm
from naive_student.estimators.training import graph_queries
from naive_student.experiments.rounds import label_statistics
from naive_student.experiments.rounds.context import Context, Topic
from naive_student.experiments.rounds.custom.round_code import RoundCode
from naive_student.experiments.store import pseudo_labels, pseudo_rows
from naive_student.experiments.store.stage_records import LabelResult
from naive_student.experiments.store.workload_record import StudentFacts
from naive_student.input_fns.loading import stored_rows
from naive_student.input_fns.loading.stored_rows import Columns

NOUNS = label_statistics.Nouns("label", "example")

_TRAIN, _PREDICT = tf.estimator.ModeKeys.TRAIN, tf.estimator.ModeKeys.PREDICT
# A shard ends with the batch that reaches either.
_SHARD_BYTES, _SHARD_BATCHES = 256 << 10, 32
_SHARDS_BETWEEN_RECORDS = 1000
_SAMPLED_BATCHES, _SAMPLED_LABELS = 32, 4_000_000  # Of the training input, at most.
_DONE: Topic[bool] = Topic("shards_written", bool)
# What a shard holds beside features and labels.
_SOURCE = "source"  # A checksum of the features, by which a rerun knows them again.
_CONFIDENCE = "confidence"  # Each row's mean.
_CLASSES = "classes"  # The class of each label, or -1 for a doubtful one.
_DOUBTFUL = "doubtful"  # How many of those each class has.


class _Input:
    """One of the user's inputs, built in a `RoundCode.new_graph`.

    Attributes:
      features: Those of a batch.
      labels: The same, or None.
      cardinality: For a Dataset, how many batches it has, in TensorFlow's terms.
    """

    def __init__(self, code: RoundCode, input_fn: Any, mode: str, model_dir: Path) -> None:
        self._code, self._input_fn, self._initializer = code, input_fn, []
        config = tf.estimator.RunConfig(str(model_dir), code.plan.seed)
        batches = code.functions.call_input_fn(input_fn, mode, config)
        self.cardinality = tf.constant(functions.UNKNOWN_LENGTH)
        with user_code.explained("building the input", input_fn):
            if functions.is_dataset(batches):
                iterator = tf.data.make_initializable_iterator(batches)
                self.cardinality = tf.data.experimental.cardinality(batches)
                batches, self._initializer = iterator.get_next(), iterator.initializer
            self.features, self.labels = functions.features_and_labels(batches)

    @contextlib.contextmanager
    def session(self) -> Iterator[tf.Session]:
        """Yields one with the tables filled, and any queues running."""
        config = self._code.plan.session_config()
        nothing = tf.constant([], tf.string)  # The stock checks of readiness are slow to build.
        scaffold = tf.train.Scaffold(ready_op=nothing, ready_for_local_init_op=nothing)
        with tf.train.SingularMonitoredSession(scaffold=scaffold, config=config) as monitored:
            monitored.raw_session().run(self._initializer)
            yield monitored.raw_session()

    def batches(self, session: tf.Session, fetches: Any) -> Iterator[Any]:
        """Yields the values of some of its tensors, until it ends."""
        explained = user_code.explained("reading the input", self._input_fn)
        with explained, contextlib.suppress(tf.errors.OutOfRangeError):
            draw = session.make_callable(fetches)
            while True:
                yield draw()


def inspect(code: RoundCode, scratch: Path) -> StudentFacts:
    """Looks at the first training batches and builds the labelling graph, or raises InputError."""
    options, plan = code.options, code.plan
    with code.new_graph():
        training = _Input(code, code.train_input_fn, _TRAIN, scratch)
        with user_code.explained("checking the training input", code.train_input_fn):
            human = mixing.as_columns(training.features, training.labels)
            batch_size, form = _sample(training, options.void_label)
            if batch_size == 1 and plan.round.labeled_share:
                raise errors.InputError(
                    "its batches have one row, so they cannot hold both kinds of label. Make them "
                    "larger, or set Round.labeled_share = 0."
                )
    if form and not training.labels.shape[1:].is_fully_defined():
        _check_label_sizes(code, form, scratch)
    with code.new_graph():
        labeler = _Labeler(code, form, list(human), scratch)
        missing = [name for name in human if name not in labeler.columns]
        if missing:
            function = options.pseudo_label_fn if missing[0].startswith(mixing.LABELS) else None
            raise errors.InputError(
                f"{user_code.definition_of(function or options.unlabeled_input_fn)}: the training "
                f"input has {errors.short_list(missing)}, and this gives none. Give the same."
            )
        with labeler.input.session() as session:
            count = int(session.run(labeler.input.cardinality))
            is_empty = next(labeler.input.batches(session, labeler.feeds), None) is None
    if is_empty or (count == functions.ENDLESS and not plan.labeling.max_frames):
        fault = "has no batch. Check its data" if is_empty else "never ends. Leave out .repeat()"
        place = user_code.definition_of(options.unlabeled_input_fn)
        raise errors.InputError(f"{place}: the unlabelled input {fault}.")
    columns = {name: mixing.Column.of(tensor) for name, tensor in labeler.columns.items()}
    return StudentFacts(batch_size, form, columns, count if count > 0 else None)


def _sample(training: _Input, void_label: Optional[float]) -> Tuple[int, Optional[LabelForm]]:
    """Returns the size of the training batches, and the form of their labels."""
    columns = mixing.as_columns(None, training.labels)
    if not columns:
        raise errors.InputError(
            "it gives no labels, so none can be added. Give (features, labels)."
        )
    batches: List[np.ndarray] = []
    with training.session() as session:
        for batch in training.batches(session, next(iter(columns.values()))):
            batches.append(batch)
            if len(batches) == _SAMPLED_BATCHES or len(batches) * batch.size > _SAMPLED_LABELS:
                break
    if not batches:
        raise errors.InputError("it has no batch. Check its data, and any `drop_remainder`.")
    if void_label is not None and np.array(void_label).astype(batches[0].dtype) != void_label:
        raise errors.InputError(
            f"its labels are {batches[0].dtype}, and cannot hold Workload.void_label = "
            f"{void_label}. Choose another."
        )
    is_one_tensor = isinstance(training.labels, tf.Tensor)
    return max(map(len, batches)), LabelForm.of(batches, void_label) if is_one_tensor else None


def _check_label_sizes(code: RoundCode, form: LabelForm, scratch: Path) -> None:
    """Labels a training batch, as padding would hide that sizes which vary do not agree."""
    with code.new_graph():
        training = _Input(code, code.train_input_fn, _TRAIN, scratch)
        rule = code.options.pseudo_label_fn
        pseudo = pseudo_labeling.build(code.teachers, training.features, form, rule)
        with training.session() as session:
            human, taught = next(training.batches(session, [training.labels, pseudo.labels]))
    if human.shape != taught.shape:
        raise errors.InputError(
            f"a training batch has labels of the shape {list(human.shape)}, and the teacher gives "
            f"{list(taught.shape)} for it. Make them alike, in Workload.pseudo_label_fn."
        )


class _Batch(NamedTuple):
    """The values of a `_Labeler`'s `feeds`, the features to store, and any of its outputs."""

    feeds: List[np.ndarray]
    features: Columns
    outputs: Sequence[Any]


class _Labeler:
    """The graph from the unlabelled input to its labels.

    Attributes:
      input: The user's. Any labels that it gives are never looked at.
      feeds: The tensors of its features.
      columns: The tensors to store, by name.
      class_names: Those of the teachers' classes, if they have any.
    """

    def __init__(
        self, code: RoundCode, form: Optional[LabelForm], names: Sequence[str], model_dir: Path
    ) -> None:
        """Builds it in the default graph. `names` are those of the training input's columns."""
        self._plan, self._void_label = code.plan, code.options.void_label
        input_fn = code.options.unlabeled_input_fn
        self.input = _Input(code, input_fn, _PREDICT, model_dir)
        self.feeds = graph_queries.tensors_in(self.input.features)
        with user_code.explained("building the pseudo-labels", input_fn):
            pseudo = pseudo_labeling.build(
                code.teachers, self.input.features, form, code.options.pseudo_label_fn
            )
            features = mixing.as_columns(self.input.features)
            labels = mixing.as_columns(None, pseudo.labels)
        self._features = {name: features[name] for name in features if name in names}
        self._outputs = labels, pseudo.confidence, pseudo.classes, pseudo.is_finite
        self.columns = {**self._features, **labels}
        self.class_names = [str(number) for number in range(pseudo.class_count)]
        thresholds = code.plan.labeling.thresholds(self.class_names or [""])
        self._thresholds = np.float32([threshold or -np.inf for threshold in thresholds])

    def shards(
        self, session: tf.Session, is_due: Callable[[int], bool], on_batch: Callable[[int], None]
    ) -> Iterator[List[_Batch]]:
        """Yields the batches of each shard.

        Args:
          session: The input's.
          is_due: Says whether the shard of a number is sure to be labelled. The teachers then run
            as its batches are drawn, which saves a small model a third of the time.
          on_batch: Hears how many have been read.
        """
        streams = [
            self.input.batches(session, _Batch(self.feeds, self._features, outputs))
            for outputs in ((), self._outputs)
        ]
        rows, done, limit = 0, 0, self._plan.labeling.max_frames or np.inf
        for number in itertools.count():
            shard, size, has_ended = [], 0, True
            for batch in streams[is_due(number)]:
                shard.append(batch)
                size += sum(stored_rows.bytes_of(one).size for one in batch.features.values())
                rows, done = rows + len(next(iter(batch.features.values()))), done + 1
                on_batch(done)
                if size >= _SHARD_BYTES or len(shard) == _SHARD_BATCHES or rows >= limit:
                    has_ended = rows >= limit
                    break
            yield from filter(None, [shard])
            if has_ended:
                return

    def label(self, session: tf.Session, batch: _Batch, doubtful: np.ndarray) -> Columns:
        """Returns a batch's rows for its shard, and adds to the counts in `doubtful`."""
        outputs = batch.outputs
        if not outputs:
            with user_code.explained("labelling"):
                outputs = session.run(self._outputs, dict(zip(self.feeds, batch.feeds)))
        labels, confidence, classes, is_finite = outputs
        if not is_finite:
            raise errors.RunError(
                f"The teacher of {self._plan.name} gives NaN or infinity on the unlabelled data, "
                "so it must not label. Check that data, and then the teacher's training."
            )
        count, row_axes = len(self._thresholds), tuple(range(1, confidence.ndim))
        is_class = (classes >= 0) & (classes < count)  # The user's rule may give a void label.
        margin = confidence - self._thresholds[np.where(is_class, classes, 0)]
        if self._void_label is None and row_axes:
            margin = margin.mean(axis=row_axes, keepdims=True)
        is_confident = is_class & (margin >= 0)
        if self._void_label is not None and row_axes:
            for name, values in labels.items():
                where = is_confident.reshape(confidence.shape + (1,) * (values.ndim - margin.ndim))
                labels[name] = np.where(where, values, values.dtype.type(self._void_label))
        doubtful += np.bincount(classes[is_class & ~is_confident], minlength=count)
        return {
            **batch.features,
            **labels,
            _CONFIDENCE: confidence.mean(axis=row_axes) if row_axes else confidence,
            _CLASSES: np.where(is_confident, classes, -1).astype(np.min_scalar_type(-count)),
        }


def run(context: Context, code: RoundCode, facts: StudentFacts) -> Optional[LabelResult]:
    """Labels this worker's shards. The chief then chooses the rows, and writes the index."""
    role, folder = context.role, context.folder
    sources, class_names = _label_shards(context, code, facts, len(role.workers))
    context.rendezvous.post(_DONE, True)
    if not role.is_chief:
        return None
    context.rendezvous.gather(_DONE, role.peers)
    if role.peers and not all(_is_written(context, *shard) for shard in enumerate(sources)):
        context.reporter.warn(
            f"{context.plan.name}: the unlabelled input gives each worker other batches, so one "
            "labels them all. To share the work, leave out its shuffling or give that a seed."
        )
        sources, _ = _label_shards(context, code, facts, workers=1)
    paths = [pseudo_rows.shard_path(folder, number) for number in range(len(sources))]
    for stale in set(folder.pseudo_labels.glob("*.safetensors")).difference(paths):
        files.remove(stale)
    files.remove_partial_files(folder.pseudo_labels)
    index, result = _chosen_rows(context, paths, class_names)
    label_statistics.check_something_is_kept(context.plan, result, NOUNS)
    serialization.write(folder.pseudo_index, index)
    return result


def _label_shards(
    context: Context, code: RoundCode, facts: StudentFacts, workers: int
) -> Tuple[List[int], List[str]]:
    """Makes one pass. Returns the checksum of every shard's features, and the classes' names."""

    def on_batch(done: int) -> None:
        context.reporter.safe_point()
        if facts.batches:
            context.progress("labelling", done, facts.batches)

    def is_own(number: int) -> bool:
        return number % workers == context.role.worker_index

    def is_due(number: int) -> bool:
        return is_own(number) and not pseudo_rows.shard_path(context.folder, number).exists()

    names, sources = list(facts.columns), []
    padding = {**mixing.label_padding(names, code.options.void_label), _CLASSES: -1}
    with code.new_graph():
        labeler = _Labeler(code, facts.label_form, names, context.folder.path)
        with labeler.input.session() as session:
            for number, shard in enumerate(labeler.shards(session, is_due, on_batch)):
                sources.append(_checksum(shard))
                if is_own(number) and not _is_written(context, number, sources[-1]):
                    doubtful, parts = np.zeros(len(labeler.class_names) or 1, np.int64), []
                    for batch in shard:
                        context.reporter.safe_point()
                        parts.append(labeler.label(session, batch, doubtful))
                    notes = {_SOURCE: np.array([sources[-1]]), _DOUBTFUL: doubtful}
                    path = pseudo_rows.shard_path(context.folder, number)
                    stored_rows.write(path, {**stored_rows.joined(parts, padding), **notes})
                if (number + 1) % _SHARDS_BETWEEN_RECORDS == 0:
                    context.save_record()
    return sources, labeler.class_names


def _checksum(shard: Sequence[_Batch]) -> int:
    checksum = 0
    for batch in shard:
        checksum = stored_rows.checksum(batch.features, checksum)
    return checksum


def _is_written(context: Context, number: int, source: int) -> bool:
    context.reporter.safe_point()
    path = pseudo_rows.shard_path(context.folder, number)
    return stored_rows.is_intact(path) and stored_rows.read(path, [_SOURCE])[_SOURCE][0] == source


def _chosen_rows(
    context: Context, paths: Sequence[Path], class_names: Sequence[str]
) -> Tuple[pseudo_rows.Index, LabelResult]:
    """Applies `labeling.keep_share` and `labeling.max_frames`, and counts the classes."""
    options, count = context.plan.labeling, len(class_names) or 1

    def shards(*names: str) -> Iterator[Tuple[Path, Columns]]:
        for path in paths:
            context.reporter.safe_point()
            yield path, stored_rows.read(path, names)

    is_chosen = None
    if options.keep_share < 1:
        confidences = np.concatenate([shard[_CONFIDENCE] for _, shard in shards(_CONFIDENCE)])
        confidences = confidences[: options.max_frames]
        is_chosen = pseudo_labels.most_confident(confidences, options.keep_share)
    entries, rows, kept, confidence = [], 0, 0, 0.0
    passed, chosen, doubtful = np.zeros((3, count), np.int64)
    for path, shard in shards(_CONFIDENCE, _CLASSES, _DOUBTFUL):
        classes = shard[_CLASSES][: options.max_frames and options.max_frames - rows]
        classes = classes.reshape(len(classes), -1)
        is_kept = (classes >= 0).any(axis=1)
        if is_chosen is not None:
            is_kept &= is_chosen[rows : rows + len(classes)]
        passed += np.bincount(classes[classes >= 0], minlength=count)
        chosen += np.bincount(classes[(classes >= 0) & is_kept[:, None]], minlength=count)
        doubtful += shard[_DOUBTFUL]
        confidence += float(shard[_CONFIDENCE][: len(classes)].sum())
        rows, kept = rows + len(classes), kept + int(is_kept.sum())
        entries.append(pseudo_rows.Entry.of(path, is_kept))
    counts = chosen.tolist(), doubtful.tolist()
    result = LabelResult(rows, passed.tolist(), kept, class_names, *counts, confidence / rows)
    return pseudo_rows.Index(entries), result
