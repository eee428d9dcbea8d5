"""naive-student's hooks on a plain Estimator that fits a line. Run it again to resume.

python examples/plain_estimator.py MODEL_DIR [STEPS] [LEARNING_RATE]
"""

import sys
from pathlib import Path

import naive_student as ns
from naive_student import tf


def input_fn():
    x = tf.linspace(-1.0, 1.0, 32)
    return tf.data.Dataset.from_tensors((x, 3 * x + 1)).repeat()


def main(model_dir, steps=100, rate=0.2):
    model_dir, steps = Path(model_dir), int(steps)

    def model_fn(features, labels, mode):
        slope, offset = (tf.get_variable(name, initializer=0.0) for name in ("slope", "offset"))
        loss = tf.reduce_mean(tf.square(slope * features + offset - labels))
        optimizer = tf.train.GradientDescentOptimizer(float(rate))
        return tf.estimator.EstimatorSpec(
            mode,
            loss=loss,
            train_op=optimizer.minimize(loss, tf.train.get_global_step()),
            # In this order, so that nothing is saved after a bad step.
            training_chief_hooks=[
                ns.NanGuardHook({"loss": loss}),
                ns.ScalarsHook({"loss": loss}, model_dir, every=10),
                ns.StepTimeHook(warn=print),
                ns.SafeSaverHook(model_dir, save_every=10, evaluate_every=50, last_step=steps),
            ],
        )

    # With both periods None, the Estimator adds no saver of its own.
    config = tf.estimator.RunConfig(
        str(model_dir), save_checkpoints_steps=None, save_checkpoints_secs=None
    )
    estimator = tf.estimator.Estimator(model_fn, config=config)
    try:
        tf.estimator.train_and_evaluate(
            estimator,
            tf.estimator.TrainSpec(input_fn, steps),
            tf.estimator.EvalSpec(input_fn, steps=1, throttle_secs=0),
        )
    except ns.Diverged as diverged:
        print(f"{diverged}. The last checkpoint is sound.")
    for name in ("global_step", "slope", "offset"):
        print(name, round(float(estimator.get_variable_value(name)), 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
