"""Turns the teachers' predictions into labels of the form that a user's training input has."""

import dataclasses
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import teacher, user_code

_PROBABILITIES, _LOGITS, _VALUES = "probabilities", "logits", "predictions"
_MAX_CLASS_ID = 100_000  # Larger whole numbers are quantities.
_BIND_ONE = "or bind Workload.pseudo_label_fn."


@dataclasses.dataclass(frozen=True)
class LabelForm:
    """What the first batches of the training input show about labels that are one tensor.

    Attributes:
      dtype: Its name.
      shape: That of one batch's labels.
      is_one_hot: Whether the last axis has a probability for each class.
      is_binary: Whether every label is 0 or 1.
      class_counts: How many labels each class id has, if they may be classes.
      is_quantity: Whether the labels can be neither classes nor probabilities.
    """

    dtype: str
    shape: List[int]
    is_one_hot: bool = False
    is_binary: bool = False
    class_counts: Sequence[int] = ()
    is_quantity: bool = False

    @classmethod
    def of(cls, batches: Sequence[np.ndarray], void_label: Optional[float]) -> "LabelForm":
        """Looks at some batches of labels."""
        first = batches[0]
        form = cls(tf.as_dtype(first.dtype).name, list(first.shape))
        if first.dtype == object:
            return form
        if first.ndim > 1 and {batch.shape[-1] for batch in batches} == {max(first.shape[-1], 2)}:
            rows = np.concatenate([batch.reshape(-1, first.shape[-1]) for batch in batches])
            rows = rows[(rows != void_label).any(axis=1)]
            if rows.size and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3):
                counts = np.bincount(rows.argmax(axis=1)).tolist()
                return dataclasses.replace(form, is_one_hot=True, class_counts=counts)
        values = np.concatenate([batch[batch != void_label] for batch in batches])
        ids = values.astype(np.int64)
        if (ids != values).any() or ids.max(initial=0) > _MAX_CLASS_ID:
            return dataclasses.replace(form, is_quantity=bool(values.min() < 0 or values.max() > 1))
        is_binary, counts = bool(np.isin(ids, (0, 1)).all()), np.bincount(ids[ids >= 0]).tolist()
        return dataclasses.replace(form, is_binary=is_binary, class_counts=counts)


class PseudoLabels(NamedTuple):
    """One batch's.

    Attributes:
      labels: As the training input has them.
      confidence: float32 [N], or [N, ...] with a value for each pixel or token.
      classes: The class ids, in the shape of `confidence`. All are 0 where there are no classes.
      class_count: How many classes the teachers tell apart, or 0.
      is_finite: Whether all that they have predicted is.
    """

    labels: Any
    confidence: tf.Tensor
    classes: tf.Tensor
    class_count: int
    is_finite: tf.Tensor


def build(
    teachers: Sequence[Path],
    features: Any,
    form: Optional[LabelForm],
    pseudo_label_fn: Optional[Callable],
) -> PseudoLabels:
    """Runs the teachers on a batch. Several count as the mean of their predictions.

    Args:
      teachers: The folders of their SavedModels.
      features: As their `model_fn` takes them.
      form: That of the training labels, or None if those are several tensors.
      pseudo_label_fn: The user's. None takes the likeliest class, or else the predicted value.
    """
    outputs = [
        teacher.by_name(teacher.teacher_outputs({"teacher": folder}, features))
        for folder in teachers
    ]
    if pseudo_label_fn:
        labels, confidence, classes, class_count = _by_users_rule(outputs, form, pseudo_label_fn)
    elif form:
        labels, confidence, classes, class_count = _by_default_rule(outputs, form)
    else:
        raise errors.InputError(
            "the training labels are not one dense tensor. Bind Workload.pseudo_label_fn."
        )
    if confidence.shape[1:].num_elements() == 1:
        confidence = tf.reshape(confidence, [-1])
    if classes is None:
        classes = tf.zeros_like(confidence, tf.int32)
    floats = [one for one in tf.nest.flatten([labels, confidence]) if one.dtype.is_floating]
    is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(one)) for one in floats])
    classes = tf.reshape(tf.cast(classes, tf.int32), tf.shape(confidence))
    return PseudoLabels(labels, tf.cast(confidence, tf.float32), classes, class_count, is_finite)


_Decision = Tuple[Any, tf.Tensor, Optional[tf.Tensor], int]  # As in `PseudoLabels`.


def _by_users_rule(
    outputs: Sequence[Dict[str, tf.Tensor]], form: Optional[LabelForm], rule: Callable
) -> _Decision:
    predictions = outputs[0]
    if outputs[1:]:  # A class id has no mean.
        names = [name for name, value in predictions.items() if value.dtype.is_floating]
        shared = [name for name in names if all(name in other for other in outputs)]
        predictions = {name: _mean([one[name] for one in outputs]) for name in shared}
    with user_code.explained("building the pseudo-labels", rule):
        labels, confidence = rule(predictions.get(teacher.UNNAMED, predictions))
        labels = _in_form(labels, form) if form else labels
        confidence = tf.cast(1 if confidence is None else confidence, tf.float32)
    if confidence.shape.ndims == 0:
        confidence = tf.fill(tf.shape(tf.nest.flatten(labels)[0])[:1], confidence)
    scores = predictions.get(_PROBABILITIES, predictions.get(_LOGITS))
    if scores is None or not form or not form.class_counts or _width(scores) < 2:
        return labels, confidence, None, 0
    classes = tf.argmax(labels, -1) if form.is_one_hot else labels
    if scores.shape.ndims != confidence.shape.ndims + 1 or not _has_class_axis(scores, form):
        return labels, confidence, None, 0
    return labels, confidence, classes, _width(scores)


def _by_default_rule(outputs: Sequence[Dict[str, tf.Tensor]], form: LabelForm) -> _Decision:
    names = [_name_of_scores(one, form) for one in outputs]
    scores = [tf.cast(one[name], tf.float32) for one, name in zip(outputs, names)]
    if _has_class_axis(scores[0], form):
        mean = _mean(list(map(_as_probabilities, scores, names)))
        labels = classes = tf.argmax(mean, -1)
        if form.is_one_hot:
            labels = tf.one_hot(classes, _width(mean))
        elif form.dtype == tf.string.name and "all_classes" in outputs[0]:  # As canned heads have.
            labels = tf.gather(outputs[0]["all_classes"][0], classes)
        return _in_form(labels, form), tf.reduce_max(mean, -1), classes, _width(mean)
    if form.is_binary and {_PROBABILITIES, _LOGITS}.issuperset(names):
        pairs = zip(scores, names)
        mean = _mean([tf.sigmoid(one) if name == _LOGITS else one for one, name in pairs])
        mean = _in_form(mean, dataclasses.replace(form, dtype=tf.float32.name))
        return _in_form(mean > 0.5, form), tf.maximum(mean, 1 - mean), mean > 0.5, 2
    if form.is_binary or (_LOGITS in names and not form.is_quantity):
        raise errors.InputError(
            f"the teacher's '{names[0]}' could stand for these labels in several ways. Call "
            f"scores '{_PROBABILITIES}' or '{_LOGITS}', and values '{_VALUES}', {_BIND_ONE}"
        )
    mean = _mean(scores)
    values = mean if tf.as_dtype(form.dtype).is_floating else tf.round(mean)
    return _in_form(values, form), tf.ones(tf.shape(mean)[:1]), None, 0


def _name_of_scores(predictions: Dict[str, tf.Tensor], form: LabelForm) -> str:
    floats = [name for name, value in predictions.items() if value.dtype.is_floating]
    known = [name for name in (_PROBABILITIES, _LOGITS, _VALUES) if name in floats]
    if _VALUES in known and tf.as_dtype(form.dtype).is_floating and not form.class_counts:
        return _VALUES
    if not known and len(floats) != 1:
        raise errors.InputError(
            f"the teacher predicts {errors.short_list(sorted(predictions))}, and it is unclear "
            f"what gives the labels. Add '{_PROBABILITIES}' or '{_LOGITS}' to its predictions, "
            f"{_BIND_ONE}"
        )
    return (known or floats)[0]


def _width(scores: tf.Tensor) -> int:
    """Returns the size of the last axis, or 0 if that is unknown or is the batch's."""
    return (scores.shape.as_list()[-1] or 0) if (scores.shape.ndims or 0) > 1 else 0


def _has_class_axis(scores: tf.Tensor, form: LabelForm) -> bool:
    if _width(scores) < 2:
        return False
    return form.is_one_hot or form.shape[-1] == 1 or scores.shape.ndims == len(form.shape) + 1


def _as_probabilities(scores: tf.Tensor, name: str) -> tf.Tensor:
    if name in (_PROBABILITIES, _LOGITS):
        return tf.nn.softmax(scores) if name == _LOGITS else scores
    adds_up = tf.abs(tf.reduce_sum(scores, -1, keepdims=True) - 1) < 1e-3
    are_probabilities = adds_up & tf.reduce_all(scores >= 0, -1, keepdims=True)
    return tf.where_v2(are_probabilities, scores, tf.nn.softmax(scores))


def _mean(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    if not all(one.shape[1:].is_compatible_with(tensors[0].shape[1:]) for one in tensors):
        shapes = " and ".join(str(one.shape) for one in tensors)
        raise errors.InputError(f"the teachers predict {shapes}. Choose some that are alike.")
    return tf.add_n(tensors) / len(tensors)


def _in_form(labels: tf.Tensor, form: LabelForm) -> tf.Tensor:
    """Casts, and adds or drops a last axis of size 1."""
    labels = tf.convert_to_tensor(labels)
    if (labels.dtype == tf.string) != (form.dtype == tf.string.name):
        raise errors.InputError(
            f"the training labels are {form.dtype}, and the teacher's {labels.dtype.name}. Give "
            f"class ids in the training input, {_BIND_ONE}"
        )
    if labels.shape.ndims == len(form.shape) - 1:
        labels = labels[..., None]
    elif labels.shape.ndims == len(form.shape) + 1 and _width(labels) == 1:
        labels = labels[..., 0]
    return tf.cast(labels, form.dtype)
