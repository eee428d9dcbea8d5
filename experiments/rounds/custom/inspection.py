"""Checks every round of a user's own Estimator, and notes what its code is now."""

import contextlib
import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import gin

from naive_student.base import errors, serialization
from naive_student.estimators.custom import user_code
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.experiments import fork_server
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning import code_digests, planner, rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.custom import graph_checks
from naive_student.experiments.rounds.custom.round_code import RoundCode
from naive_student.experiments.store.workload_record import RoundFacts, WorkloadRecord

_LOG_LINES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Request:
    """What to check.

    Attributes:
      config: The gin configuration.
      data_dir: An absolute path, or None.
      mode: The cluster's, or '' without one.
      workers: How many processes compute.
    """

    config: Config
    data_dir: Optional[str] = None
    mode: str = ""
    workers: int = 1


@dataclasses.dataclass(frozen=True)
class Report:
    """The record for the run with any warnings, or else the text of the first problem."""

    record: Optional[WorkloadRecord] = None
    warnings: Sequence[str] = ()
    problem: Optional[str] = None


class Inspector:
    """Checks the rounds in order, under the current gin configuration.

    Attributes:
      facts: Of each round that has been checked, by name.
      warnings: About those rounds.
    """

    def __init__(self, request: Request, plans: Sequence[planner.Plan], scratch: Path) -> None:
        """`scratch` is an empty folder, which must outlive any graph that has a teacher."""
        self.facts: Dict[str, RoundFacts] = {}
        self.warnings: List[str] = []
        self._request, self._plans, self._scratch = request, plans, scratch

    def check_round(self, plan: planner.Plan) -> RoundCode:
        """Returns the round's functions, with a stand-in for its teacher."""
        teacher = self._teacher_of(plan)
        stand_in = self._scratch / teacher / "saved_model" if teacher else None
        code = RoundCode(plan, self._request.data_dir, stand_in, workers=self._request.workers)
        folder = self._scratch / plan.name
        folder.mkdir()
        checks = graph_checks.GraphChecks(code, folder)
        later = self._plans[self._plans.index(plan) + 1 :]
        may_teach = not plan.control_of and any(
            other.round.teachers in ([plan.name], [rounds.BEST]) for other in later
        )
        with errors.prefixed(f"Round {plan.name}"), gin.config_scope(plan.scope):
            facts = checks.run(must_export=may_teach)
            if plan.name in map(self._teacher_of, later):
                checks.export_stand_in(folder / "saved_model")
            obstacle = graph_checks.obstacle_to_sharing(
                code, self._request.mode, checks.uses_helper, folder
            )
            self.warnings += [*checks.warnings, *_idle_setting_warnings(code, checks.uses_helper)]
        self.facts[plan.name] = dataclasses.replace(facts, trains_alone=bool(obstacle))
        if obstacle:
            self.warnings.append(
                f"Round {plan.name} trains on one worker, as several would get other weights: "
                f"{obstacle}. ps_async.gin runs any model_fn on all of them."
            )
        return code

    def _teacher_of(self, plan: planner.Plan) -> Optional[str]:
        """The first round stands in for 'best'."""
        name = next(iter(plan.round.teachers), None)
        return self._plans[0].name if name == rounds.BEST else name


def inspect(request: Request) -> Report:
    """Applies the request's configuration to this process, and checks all rounds."""
    try:
        with user_code.explained("reading the configuration"):
            request.config.apply()
            plans = planner.all_plans()
        plans[0].runtime.size_thread_pools()
        with tempfile.TemporaryDirectory() as scratch:
            inspector = Inspector(request, plans, Path(scratch))
            for plan in plans:
                inspector.check_round(plan)
    except errors.InputError as error:
        return Report(problem=error.text)
    script = request.config.script
    code = {**_module_digests(plans), **(script.digests if script else {})}
    record = WorkloadRecord(inspector.facts, code, request.data_dir)
    return Report(record, list(dict.fromkeys(inspector.warnings)))


def _idle_setting_warnings(code: RoundCode, uses_helper: bool) -> List[str]:
    params, keys_read, warnings = code.functions.params, code.functions.keys_read, []
    if params["teacher"] and "teacher" not in keys_read:
        warnings.append(
            f"Round {code.plan.name} has a teacher, and its code never looks up params['teacher']. "
            "naive_student.teacher_outputs(params, features) runs it."
        )
    if params["data_dir"] and "data_dir" not in keys_read:
        warnings.append("The code never looks up params['data_dir'], so --data_dir has no effect.")
    unused = gin.get_bindings(Optimizer) if not uses_helper else ()
    if unused:
        warnings.append(
            f"optimizer.{next(iter(unused))} has no effect, as the model_fn has an optimizer of "
            "its own. Only naive_student.build_train_op takes `optimizer.*`."
        )
    return warnings


def _module_digests(plans: Sequence[planner.Plan]) -> Dict[str, str]:
    """Covers the user's modules that have been imported, and installed ones that are bound."""
    bound = {
        getattr(function, "__module__", None)
        for plan in plans
        for function in vars(RoundCode(plan, None).options).values()
        if callable(function)
    }
    paths = {name: user_code.file_of(name) for name in list(sys.modules)}
    return code_digests.of_modules(
        name for name, path in paths.items() if path and (name in bound or user_code.is_users(path))
    )


def in_fresh_process(request: Request, reporter: Reporter) -> Tuple[WorkloadRecord, Sequence[str]]:
    """Inspects in a process that loads the code as a stage will, or raises InputError.

    Returns:
      The record for the run, and the warnings, which `reporter` has heard too.
    """
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as answer:
        log, message = Path(scratch, "log.txt"), serialization.encode(request)
        with contextlib.closing(
            fork_server.Process(_main, message, log, [answer.fileno()])
        ) as child:
            status = child.exit_status(seconds=None) or 0
        if not answer.seek(0, os.SEEK_END):
            last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise errors.RunError(
                "\n  ".join([f"Building the graphs ended with {cause}. It wrote:", *last_lines])
            )
        answer.seek(0)
        report: Report = serialization.decode(answer.read(), Report)
    if report.record is None:
        raise errors.InputError(str(report.problem))
    for warning in report.warnings:
        reporter.warn(warning)
    return report.record, report.warnings


def _main(message: str, descriptors: List[int]) -> None:
    fork_server.end_with_parent()
    with open(descriptors[0], "w") as answer:
        answer.write(serialization.encode(inspect(serialization.decode(message, Request))))
