"""Tries the GPU in a process of its own, before any work depends on it.

TensorFlow lists cards that it has no kernels for. It either compiles them on first use, which may
take half an hour and would pass for a hang, or fails in the middle of a stage.
"""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import Callable

from naive_student.base import files

_QUIET_SECONDS = 30
_TRIAL = """
from naive_student.base.compat import has_gpu, tf
if has_gpu():
    config = tf.ConfigProto(gpu_options=tf.GPUOptions(allow_growth=True))
    with tf.device("/gpu:0"), tf.Session(config=config) as session:
        kernel = tf.random.normal([3, 3, 3, 8])
        maps = tf.nn.conv2d(tf.random.normal([1, 32, 32, 3]), kernel, 1, "SAME")
        session.run(tf.gradients(tf.reduce_max(tf.nn.softmax(maps)), kernel))
"""


@functools.lru_cache(maxsize=1)
def run_once() -> None:
    """Does what `run` does, on a machine with NVIDIA's driver."""
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        run(_TRIAL, functools.partial(print, file=sys.stderr))


def run(program: str, say: Callable[[str], None]) -> None:
    """Hides the GPUs from this process and its children if a Python `program` fails on them.

    A success is remembered until the cards, their driver or the installed packages change.
    """
    os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))  # Room for the compiled kernels.
    query = ["nvidia-smi", "--query-gpu=uuid,driver_version", "--format=csv"]
    cards = subprocess.run(query, capture_output=True, check=False).stdout.hex()
    packages = os.stat(sysconfig.get_path("purelib")).st_mtime_ns
    key = files.digest_of(program, cards, packages, os.environ.get("CUDA_VISIBLE_DEVICES"))
    passed = files.cache_path("gpus", key, ".txt")
    if passed.exists():
        return
    trial = subprocess.Popen(
        [sys.executable, "-c", program],
        env={**os.environ, "CUDA_MODULE_LOADING": "EAGER"},  # All kernels now, and none later.
        stderr=subprocess.PIPE,
    )
    try:
        _, log = trial.communicate(timeout=_QUIET_SECONDS)
    except subprocess.TimeoutExpired:
        say("TensorFlow is compiling for this GPU, once. That may take half an hour.")
        _, log = trial.communicate()
    if trial.returncode:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        cause = log.decode(errors="replace").strip().rpartition("\n")[2]
        say(f"Warning: TensorFlow cannot run this GPU, so the CPU is used. It says: {cause}")
    else:
        files.write_text(passed, "")
