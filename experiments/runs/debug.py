"""`train --debug`: a few steps of each stage, in this process and in a scratch folder."""

import dataclasses
import tempfile
from pathlib import Path

from naive_student.base import errors
from naive_student.estimators.custom import user_code
from naive_student.experiments.console import Console
from naive_student.experiments.launch import supervisor
from naive_student.experiments.launch.launchers import Launcher
from naive_student.experiments.launch.messages import Job
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import kinds, stages
from naive_student.experiments.rounds.context import Relay
from naive_student.experiments.runs.runner import Runner
from naive_student.experiments.store.run_dir import RunDir

_FOR_THE_RUN = "step_scale = 1.0", "controls = False", "patience = None"
# A teacher of three steps is sure of nothing, so no threshold applies.
_FOR_EACH_ROUND = "Round.steps = 3", "evaluation.every = None", "labeling.threshold = 0.0"


class _DebugRunner(Runner):
    IN_THIS_PROCESS = True

    def run_briefly(self) -> None:
        bindings = *_FOR_EACH_ROUND, *kinds.of_config(self.config).DEBUG_BINDINGS
        lines = [f"{name}/{one}" for name in rounds.Experiment().rounds for one in bindings]
        lines += [f"experiment.{binding}" for binding in _FOR_THE_RUN]
        self.config = dataclasses.replace(self.config, text=self.config.text + "\n".join(lines))
        self.config.apply()
        self.launcher = Launcher()
        self.check(is_dry_run=False)
        self._store_inputs(report=lambda run: "")
        self._run_rounds()

    def _run_job(self, job: Job, plan: Plan) -> float:
        self.console.say(f"{supervisor.title(job)}...", "dim")
        folder, teachers = self.run.round(job.round), list(map(self.run.teacher, job.teachers))
        # No progress bar may be drawn over a debugger's prompt.
        arguments = self.workload, plan, folder, teachers, Relay(self.console)
        stages.call(job.stage, *arguments, warm_start=job.warm_start)
        return 0.0


def run(inputs: Inputs, console: Console) -> None:
    """Does what `api.train` does with `debug`. An error's traceback goes to standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _DebugRunner(RunDir(Path(scratch, "run")), inputs, console).run_briefly()
        except errors.Error as error:
            if error.__cause__:
                user_code.print_traceback(error)
            raise
    console.say("Every stage has run a few steps. Nothing is kept. To train, leave out --debug.")
