"""The life of a stage's process: from the job on standard input to the done marker."""

import ctypes
import faulthandler
import json
import logging
import os
import signal
import sys
import threading
import time
from typing import Any

from naive_student import errors, files
from naive_student.experiments.stages import network_namespace

_OF_A_LOST_PEER = "AbortedError", "CancelledError", "DeadlineExceededError", "UnavailableError"


def main(event_descriptor: int) -> None:
    started = time.monotonic()
    fields = json.loads(sys.stdin.readline())
    network_namespace.enter(fields.pop("namespaces"))  # Before there is a second thread.
    end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.info("Stage %s of round %s", fields["stage"], fields["round"])

    # Imported late, so that a parent's death during these seconds is noticed too.
    import gin

    from naive_student.estimators.distribution.base import INTER_OP_THREADS
    from naive_student.experiments.ipc import job
    from naive_student.experiments.planning import config
    from naive_student.experiments.stages import distributed_trainer, trainer
    from naive_student.experiments.workloads.images import export_and_score, labeling

    reporter = job.Reporter(os.fdopen(event_descriptor, "w"))
    task = job.Job(**fields)
    for number in (signal.SIGINT, signal.SIGTERM):
        # The others go on until the chief has saved.
        signal.signal(number, lambda *_: setattr(reporter, "interrupted", task.is_chief))
    status = 1
    try:
        reporter.beat()
        if task.is_server:
            distributed_trainer.serve(task.team(reporter.stop_if_asked))
        config.Config(task.config, task.import_paths).apply()
        context = job.Context(task, reporter, started)
        has_peers = task.stage == "train" and context.team.others
        context.plan.runtime.size_pools(INTER_OP_THREADS if has_peers else 1)
        stages: Any = {"label": labeling, "train": trainer, "score": export_and_score}
        with gin.config_scope(context.plan.scope):
            result = stages[task.stage].run(context)
        if not task.is_chief:
            distributed_trainer.wait_for_the_end()
        files.write_text(
            context.folder.path / f"operative_{task.stage}.gin", gin.operative_config_str()
        )
        context.save_record(result)
        status = 0
    except job.Again:
        reporter.send("failed", "again", "")
    except errors.Error as error:
        logging.error("%s", error.text)
        reporter.send("failed", type(error).__name__, error.text)
    except Exception as error:
        logging.exception("The stage failed")
        reporter.send("failed", _kind(error), f"{type(error).__name__}: {_gist(error)}")
    finally:
        # No interpreter shutdown: it could wait for ever on an input thread.
        os._exit(status)


def end_with_parent() -> None:
    """Needs standard input to be a pipe from the parent."""

    def wait() -> None:
        # The parent keeps its end of this pipe open for as long as it lives.
        while os.read(0, 1):
            pass
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    if sys.platform == "linux":  # This works even if Python itself is stuck.
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def _gist(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), "")


def _kind(error: Exception) -> str:
    # TensorFlow gives a full disk the class of a lack of memory, so the text must decide.
    if any(os.strerror(number) in str(error) for number in files.DISK_FULL_ERRNOS):
        return "disk"
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return "memory"
    if isinstance(error, ConnectionError) or type(error).__name__ in _OF_A_LOST_PEER:
        return "connection"
    return "unexpected"
