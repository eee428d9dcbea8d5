"""Inside a stage's own process: reads its job, calls the stage, and reports how that ended."""

import faulthandler
import logging
import os
import signal
from typing import Any, Dict, List

from naive_student.base import errors, serialization
from naive_student.estimators.distribution.base import INTER_OP_THREADS
from naive_student.experiments import fork_server
from naive_student.experiments.launch import events, network_namespace
from naive_student.experiments.launch.job import Job
from naive_student.experiments.planning import controls
from naive_student.experiments.rounds import fit, kinds, stages
from naive_student.experiments.store import changes, stage_records
from naive_student.experiments.store.run_dir import RunDir


def main(message: str, descriptors: List[int]) -> None:
    """Runs a job, for `fork_server.Process`.

    Args:
      message: The job.
      descriptors: The pipe to the supervisor, the run's lock, which is only held, and then those of
        any private network to enter.
    """
    event_pipe, _, *namespaces = descriptors
    network_namespace.enter(namespaces)  # Before there is a second thread.
    fork_server.end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    logging.getLogger().handlers.clear()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    job: Job = serialization.decode(message, Job)
    reporter = events.PipeReporter(os.fdopen(event_pipe, "w"))
    logging.info("Stage %s of round %s", job.stage, job.round)
    for number in (signal.SIGINT, signal.SIGTERM):
        # The other workers go on until the chief has saved.
        signal.signal(number, lambda *_: setattr(reporter, "interrupted", job.role.is_chief))
    try:
        reporter.safe_point()
        _run(job, reporter)
        return
    except fit.RestartStage:
        reporter.send(events.Failure(events.Cause.RESTART))
    except Exception as error:
        failure = events.Failure.of(error)
        logging.error("%s", failure.text, exc_info=not isinstance(error, errors.Error))
        reporter.send(failure)
    os._exit(1)


def _run(job: Job, reporter: events.PipeReporter) -> None:
    if job.role.is_server:
        fit.run_parameter_server(job.role)
    run = RunDir(job.run_dir)
    # The user may have edited a module since the run's last stage.
    changes.check(run.path, changes.in_modules(run.code_digests()))
    job.config.apply()
    workload = kinds.of_run(run).stored_in(run)
    plan = controls.plan_named(job.round, workload.facts())
    trains_with_peers = job.stage == stage_records.TRAIN and job.role.peers
    plan.runtime.size_thread_pools(INTER_OP_THREADS if trains_with_peers else 1)
    folder, teachers = run.round(job.round), [run.round(name) for name in job.teachers]
    options: Dict[str, Any] = {"warm_start": job.warm_start} if job.warm_start else {}
    stages.BY_NAME[job.stage](workload, plan, folder, teachers, reporter, job.role, **options)
    if not job.role.is_chief:
        fit.wait_to_be_ended()
