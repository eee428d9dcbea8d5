"""The saver and the NaN guard, on a plain Estimator."""

import pytest

from naive_student.base.compat import tf
from naive_student.estimators.training import checkpoints
from naive_student.hooks import nan_guard, progress, saver


def test_the_hooks_work_on_a_plain_estimator(tmp_path):
    def plain_model_fn(features, mode):
        weight = tf.get_variable("weight", initializer=1.0)
        loss = weight / features
        guard = nan_guard.NanGuardHook({"loss": loss})
        scalars = progress.ScalarsHook({"loss": loss}, str(tmp_path), 1)
        hooks = [guard, scalars, saver.SafeSaverHook(str(tmp_path), 2, 100, 100)]
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(
            mode, loss=loss, train_op=step, training_chief_hooks=hooks
        )

    estimator = tf.estimator.Estimator(plain_model_fn, str(tmp_path))
    with pytest.raises(nan_guard.Diverged, match="loss is not finite at step 4"):
        estimator.train(lambda: tf.data.Dataset.from_tensor_slices([1.0, 1.0, 1.0, 0.0]))
    assert checkpoints.saved_steps(tmp_path) == [0, 2]
    before = (tmp_path / "model.ckpt-2.index").stat()
    estimator.train(lambda: tf.data.Dataset.from_tensor_slices([1.0, 1.0]))
    assert checkpoints.saved_steps(tmp_path) == [0, 2, 4]
    assert (tmp_path / "model.ckpt-2.index").stat().st_mtime_ns == before.st_mtime_ns


def test_the_guard_reports_a_sample_whose_name_is_not_utf8():
    with tf.Graph().as_default():
        tf.train.create_global_step()
        loss = tf.constant(float("inf"))
        guard = nan_guard.NanGuardHook({"loss": loss}, tf.constant([b"caf\xe9"]))
        with tf.train.MonitoredSession(hooks=[guard]) as session:  # noqa: SIM117
            with pytest.raises(nan_guard.Diverged) as raised:
                session.run(loss)
    assert raised.value.samples == ["caf\ufffd"]
