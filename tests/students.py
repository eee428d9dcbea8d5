"""Small stock models, and a way to take a teacher and a student through the stages here."""

import io
import os
from unittest import mock

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.custom import functions
from naive_student.experiments.console import Console
from naive_student.experiments.planning import config, inputs, planner
from naive_student.experiments.rounds import base, context, stages
from naive_student.experiments.rounds.custom import inspection
from naive_student.experiments.rounds.custom.workload import CustomWorkload
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.stage_records import TrainRecord

TRAIN, EVAL, PREDICT = "train", "eval", "infer"


def points(seed, *shape):
    """Returns points [*shape, 3], whose class is their largest coordinate."""
    return np.float32(np.random.RandomState(seed).normal(size=(*shape, 3)))


def batched(rows, size=16, repeat=False):
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    return (dataset.repeat() if repeat else dataset).batch(size)


def fixed_model(predict):
    """Returns a model_fn whose predictions need no training, so that the labels are known."""

    def model_fn(features, labels, mode):
        weight = tf.get_variable("weight", [], initializer=tf.zeros_initializer())
        if mode == PREDICT:
            return tf.estimator.EstimatorSpec(mode, predict(features))
        step = tf.train.GradientDescentOptimizer(0.1).minimize(weight, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=weight, train_op=step)

    return model_fn


class Loop:
    """Calls the stages of the rounds `teacher` and `student` in this process."""

    def __init__(self, path, *lines, **own):
        own.setdefault("eval_input_fn", own["train_input_fn"])
        bound = inputs.as_lines({f"Workload.{key}": value for key, value in own.items()})
        recipe = [
            "experiment.rounds = ['teacher', 'student']",
            "student/Round.teacher = 'teacher'",
            *("Round.steps = 1", "Workload.eval_steps = 1", "runtime.threads = 1"),
        ]
        with mock.patch.dict(os.environ):
            report = inspection.inspect(
                inspection.Request(config.load([], recipe + [*lines, *bound]))
            )
        self.problem, self.warnings = report.problem, report.warnings
        self.workload, self.run = CustomWorkload(report.record), RunDir(path)
        *self.teacher_plans, self.plan = planner.all_plans()
        self.teachers = [self.run.round(plan.name) for plan in self.teacher_plans]
        self.folder, self.console = self.run.round("student"), Console(io.StringIO())

    def label(self):
        assert self.problem is None, self.problem
        for plan, folder in zip(self.teacher_plans, self.teachers):
            if not folder.score_result():
                stages.fit(self.workload, plan, folder, [], self.console)
                stages.score(self.workload, plan, folder, [], self.console)
        stages.label(self.workload, self.plan, self.folder, self.teachers, self.console)
        return self.folder.label_result()

    def batches(self, count, start=0):
        """Returns the student's features and labels for some steps."""
        where = TrainRecord, self.plan, self.folder, self.teachers, self.console, context.ALONE
        setup = self.workload.training_setup(context.Context(*where))
        input_fn = setup.train_input_fn(base.Attempt(start, start + count, lambda step: step, []))
        with tf.Graph().as_default(), tf.Session() as session:
            batch = input_fn(tf.estimator.RunConfig(str(self.folder.path)))
            if functions.is_dataset(batch):
                iterator = tf.data.make_initializable_iterator(batch)
                session.run(iterator.initializer)
                batch = iterator.get_next()
            return [session.run(batch) for _ in range(count)]
