"""The entry point of a stage's process: reads its job, runs it, and records the result."""

import ctypes
import faulthandler
import logging
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Sequence

from naive_student import errors, files
from naive_student.experiments.stages import network_namespace

_PR_SET_PDEATHSIG = 1


def main(event_descriptor: int, namespaces: Sequence[int]) -> None:
    """Runs the job that is on the first line of standard input, and ends the process.

    Args:
      event_descriptor: The pipe to the supervisor.
      namespaces: Descriptors of a private network to enter, if any.
    """
    started_at = time.monotonic()
    job_line = sys.stdin.readline()
    network_namespace.enter(namespaces)  # Before there is a second thread.
    end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    # Imported late, so that a parent's death during these seconds is noticed too.
    import gin

    from naive_student import serialization
    from naive_student.estimators.distribution.base import INTER_OP_THREADS
    from naive_student.experiments.ipc import events
    from naive_student.experiments.ipc.job import Context, Job, Reporter
    from naive_student.experiments.planning import controls
    from naive_student.experiments.stages import distributed_trainer, twins
    from naive_student.experiments.store import changes, stage_records
    from naive_student.experiments.store.run_dir import RunDir
    from naive_student.experiments.workloads.custom.workload import CustomWorkload
    from naive_student.experiments.workloads.images.workload import ImageWorkload

    job: Job = serialization.decode(job_line, Job)
    reporter = Reporter(os.fdopen(event_descriptor, "w"))
    logging.info("Stage %s of round %s", job.stage, job.round)
    for number in (signal.SIGINT, signal.SIGTERM):
        # The other workers go on until the chief has saved.
        signal.signal(number, lambda *_: setattr(reporter, "interrupted", job.role.is_chief))
    status = 1
    try:
        reporter.heartbeat()
        if job.role.is_server:
            distributed_trainer.run_parameter_server(job.role)
        run = RunDir(job.run_dir)
        # The user may have edited a module since the run's last stage.
        changes.check(run.path, changes.in_modules(run.code_digests()))
        job.config.apply()
        workload = (
            CustomWorkload.of_run(run) if run.workload.exists() else ImageWorkload.of_run(run)
        )
        plan = controls.plan_named(job.round, workload.facts())
        context = Context(job, plan, reporter, started_at)
        trains_with_peers = job.stage == stage_records.TRAIN and job.role.peers
        plan.runtime.size_thread_pools(INTER_OP_THREADS if trains_with_peers else 1)
        stages = {
            stage_records.LABEL: lambda: workload.label(context),
            stage_records.TRAIN: lambda: distributed_trainer.trainer_for(context, workload).run(),
            stage_records.TWINS: lambda: twins.run(context, workload),
            stage_records.SCORE: lambda: workload.export_and_score(context),
        }
        with gin.config_scope(plan.scope):
            result = stages[job.stage]()
        if not job.role.is_chief:
            distributed_trainer.wait_to_be_ended()
        operative_config = context.folder.path / f"operative_{job.stage}.gin"
        files.write_text(operative_config, gin.operative_config_str())
        context.save_record(result)
        status = 0
    except distributed_trainer.RestartStage:
        reporter.send(events.Failure(events.Cause.RESTART))
    except Exception as error:
        failure = events.Failure.of(error)
        logging.error("%s", failure.text, exc_info=not isinstance(error, errors.Error))
        reporter.send(failure)
    finally:
        # No interpreter shutdown: it could wait for ever on an input thread.
        os._exit(status)


def inspect_workload(report_path: str) -> None:
    """Checks a user's own Estimator as the first line of standard input asks, and ends."""
    request_line = sys.stdin.readline()
    end_with_parent()

    from naive_student import serialization
    from naive_student.experiments.workloads.custom import inspection

    try:
        report = inspection.inspect(serialization.decode(request_line, inspection.Request))
        files.write_text(Path(report_path), serialization.encode(report), durable=False)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def end_with_parent() -> None:
    """Has this process exit when its parent does. Standard input must be a pipe from the parent."""

    def wait_for_end_of_input() -> None:
        # The parent keeps its end of this pipe open for as long as it lives.
        while os.read(0, 1):
            pass
        os._exit(1)

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()
    if sys.platform == "linux":  # This works even if Python itself is stuck.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
