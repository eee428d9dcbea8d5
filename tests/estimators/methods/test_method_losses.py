"""The losses of distillation and the mean teacher, against values worked out by hand."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.methods import base, distillation, mean_teacher
from naive_student.estimators.networks import decoders, network, tiny
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.input_fns import spec
from naive_student.input_fns.labels import soft_labels

CLASSES = [spec.Class(name, (0, 0, 0)) for name in "abc"]
MODEL = Model(
    network.Network(tiny.Tiny(4, 1), decoders.FPN(4)),
    Semantic(False),
    Domain(CLASSES, [1] * 3, None, 8),
)


def batch(optimizer=None, **features):
    """Returns a Step of one labelled and one unlabelled crop."""
    tf.train.create_global_step()
    images = np.random.RandomState(0).randint(0, 256, (2, 8, 8, 3), np.uint8)
    labels = np.zeros((2, 8, 8), np.int32)
    labels[1, 6:] = spec.VOID
    tensors = {key: tf.constant(value) for key, value in {"image": images, **features}.items()}
    return base.Step(MODEL, optimizer or Optimizer(), tensors, tf.constant(labels), 1, 1.0)


def test_the_soft_loss_by_hand(session, tmp_path):
    teacher = np.float32([0.7, 0.25, 0.05])
    soft_labels.write(tmp_path / "frame.npz", teacher)
    step = batch(scores=np.stack([soft_labels.read(tmp_path / "frame.npz", (8, 8))] * 2))
    (update,) = distillation.Distillation(temperature=2.0, soft_share=0.75).updates(step)
    session.run(tf.global_variables_initializer())
    terms, logits = session.run([update.loss(), MODEL.task.logits(step.outputs, [8, 8])])

    def normalized(values):
        return values / values.sum(-1, keepdims=True)

    soft_teacher, soft_student = normalized(teacher**0.5), normalized(np.exp(logits[1, :6] / 2))
    soft = 0.75 * 4 * (soft_teacher * np.log(soft_teacher / soft_student)).sum() / 64
    hard = -np.log(normalized(np.exp(logits))[..., 0])
    assert terms["soft"] == pytest.approx([0, soft], rel=0.03)
    assert terms["cross_entropy"] == pytest.approx([hard[0].mean(), hard[1, :6].sum() / 256], 1e-4)


def test_the_mean_teachers_labels_come_from_the_copy_and_get_no_class_weights(session):
    step = batch(Optimizer(average_decay=0.9), weak=np.zeros((2, 8, 8, 3), np.uint8))
    step.model = Model(MODEL.network, Semantic(), Domain(CLASSES, [8, 1, 1], None, 8))
    common = 1 / (0.8 + 0.2 * np.log(1.9) / np.log(1.2))
    (update,) = mean_teacher.MeanTeacher(weight=2.0).updates(step)
    session.run(tf.global_variables_initializer())
    session.run(step.target.start)
    (bias,) = tf.global_variables("heads/classes/bias/average")
    bias.load([0, 0, 100], session)
    terms, logits = session.run([update.loss(), MODEL.task.logits(step.outputs, [8, 8])])
    loss = np.log(np.exp(logits).sum(-1, keepdims=True)) - logits
    expected = [common * loss[0, ..., 0].mean(), 2 * loss[1, :6, :, 2].sum() / 64]
    assert terms["cross_entropy"] == pytest.approx(expected, 1e-4)
    assert len(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) == 4  # The copy's statistics stay.
