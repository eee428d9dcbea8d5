"""Runs of `own_model`, and a way to train any `model_fn` inside the test's own process."""

import io
import os
from unittest import mock

import helpers

from naive_student.experiments.console import Console
from naive_student.experiments.planning import config, inputs, planner
from naive_student.experiments.rounds.custom import inspection
from naive_student.experiments.rounds.custom.workload import CustomWorkload
from naive_student.experiments.rounds.fit import fit
from naive_student.experiments.store.run_dir import RunDir

OWN = """
import own_model
Workload.model_fn = @own_model.model_fn
Workload.train_input_fn = @own_model.train_input_fn
Workload.eval_input_fn = @own_model.eval_input_fn
Workload.metric = 'accuracy'
Workload.higher_is_better = True
Round.steps = 20
Round.batch_size = 6
evaluation.every = 10
checkpoints.every = 5
runtime.threads = 1
"""
CANNED = "Workload.model_fn = @own_model.canned_fn"


class OwnRun(helpers.Run):
    """A `train` command on `own_model`, and its run directory."""

    def __init__(self, path, *bindings):
        super().__init__(path, None, *bindings)

    def words(self, *bindings):
        return ["train", f"--run_dir={self.path}", *helpers.params(OWN, *self.bindings, *bindings)]

    def round(self, name="main"):
        return super().round(name)

    def history(self, name="main"):
        return super().history(name)

    def digest(self, name="main"):
        return super().digest(name)

    def batches(self, name="main", node=None):
        return super().batches(name, node)


def inspect(*lines, mode="", **functions):
    """Checks OWN with further lines of gin, and with functions for `Workload`'s settings."""
    bound = inputs.as_lines({f"Workload.{key}": value for key, value in functions.items()})
    loaded = config.load([], [OWN, *lines, *bound])
    with mock.patch.dict(os.environ):  # The check sizes the thread pools of its process.
        return inspection.inspect(inspection.Request(loaded, mode=mode, workers=2 if mode else 1))


def train_here(path, *lines, warm_start=None, **functions):
    """Trains or resumes the one round in this process. Returns its folder and its messages."""
    report = inspect(*lines, **functions)
    assert report.problem is None, report.problem
    (plan,), said = planner.all_plans(), io.StringIO()
    folder = RunDir(path).round(plan.name)
    fit(CustomWorkload(report.record), plan, folder, [], Console(said), warm_start=warm_start)
    return folder, said.getvalue()
