"""Builds a user's graphs in a process of their own, which so loads the code as a stage will."""

import subprocess
import tempfile
from pathlib import Path

from naive_student import errors, serialization
from naive_student.experiments.launch import processes
from naive_student.experiments.planning import runtime
from naive_student.experiments.workloads.custom.inspection import Report, Request

_LOG_LINES_SHOWN = 5


def run(request: Request) -> Report:
    """Returns the report, or raises InputError with its problem."""
    with tempfile.TemporaryDirectory() as scratch:
        answer, log = Path(scratch, "report.json"), Path(scratch, "log.txt")
        with open(log, "wb") as output, subprocess.Popen(
            [*processes.python_command("process.inspect_workload(sys.argv[1])"), str(answer)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=runtime.stage_environment(),
        ) as process:
            assert process.stdin is not None
            process.stdin.writelines([serialization.encode(request).encode(), b"\n"])
            status = process.wait()
        if not answer.exists():
            last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise errors.RunError(
                "\n  ".join([f"Building the graphs ended with {cause}. It wrote:", *last_lines])
            )
        report: Report = serialization.decode(answer.read_text(encoding="utf-8"), Report)
    if report.problem:
        raise errors.InputError(report.problem)
    return report
