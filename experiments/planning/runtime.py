"""The `runtime.*` settings and session config: threads, memory allocator, GPU, inference engine.

Only the engine can change a result, in its last digits.
"""

import contextlib
import ctypes
import dataclasses
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Callable, Mapping, Optional

import gin
import numpy as np

from naive_student.base import cores, errors, settings
from naive_student.base.compat import has_gpu, tf
from naive_student.estimators.inference import feature_cache, openvino_graph, precisions
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks.model import Model, ModelSummary
from naive_student.experiments.console import counted

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # Options of glibc's mallopt.
_WITH_CUDA = f"tensorflow[and-cuda]=={tf.__version__}"
# For an image. TensorFlow runs a smaller network in the time that a compilation would take.
_MIN_MULTIPLY_ADDS_FOR_FAST_ENGINE = 1e9


@gin.configurable("runtime")
@dataclasses.dataclass(frozen=True)
class Runtime(settings.Settings):
    """Threads, the watchdog, and the engine that runs trained networks.

    Attributes:
      threads: For the network. None takes the cores that this process may use.
      stall_seconds: How long a stage may go without progress before it is restarted.
      max_restarts: How often one stage may be restarted.
      engine: 'openvino' or 'tensorflow', for frozen features, labelling, scoring and the export.
        None takes OpenVINO, unless there is a GPU or the network is tiny.
    """

    GIN_NAME = "runtime"

    threads: Optional[int] = None
    stall_seconds: float = 600.0
    max_restarts: int = 2
    engine: Optional[str] = None

    def check(self) -> None:
        self.at_least(1, "threads", "stall_seconds")
        self.at_least(0, "max_restarts")
        self.one_of("engine", ("openvino", "tensorflow"))

    @property
    def thread_count(self) -> int:
        """The threads for the network's ops."""
        return self.threads or cores.available()

    @property
    def input_threads(self) -> int:
        """The threads that make batches."""
        return min(self.thread_count, 4)

    def session_config(self) -> tf.ConfigProto:
        """Returns a config that runs one op at a time, so that sums always have the same order."""
        config = tf.ConfigProto(
            intra_op_parallelism_threads=self.thread_count,
            inter_op_parallelism_threads=1,
            allow_soft_placement=True,
        )
        config.gpu_options.allow_growth = True
        return config

    @property
    def prefers_tensorflow(self) -> bool:
        """Whether TensorFlow is to run every network, by the setting or because it has a GPU."""
        return self.engine == "tensorflow" or (self.engine is None and has_gpu())

    def suits_fast_engine(self, model: Model, summary: ModelSummary) -> bool:
        """Whether a model is worth compiling and checking."""
        if self.engine:
            return self.engine == "openvino"
        if model.network.backbone.NEEDS_FAST_ENGINE:
            return True
        return (
            summary.multiply_adds_of_image(model.domain.side) >= _MIN_MULTIPLY_ADDS_FOR_FAST_ENGINE
        )

    def load_model(
        self,
        saved_model: Path,
        precision: str = precisions.AUTO,
        say: Callable[[str], None] = logging.warning,
    ) -> Predictor:
        """Loads an export. The arguments are those of `precisions.load`."""
        if precision == precisions.AUTO and self.prefers_tensorflow:
            precision = precisions.FP32
        return precisions.load(saved_model, precision, self.session_config(), say)

    def load_backbone(
        self,
        model: Model,
        weights: Mapping[str, np.ndarray],
        summary: ModelSummary,
        image: np.ndarray,
        say: Callable[[str], None],
    ) -> feature_cache.FeatureCache:
        """Returns a frozen backbone's features, from the fastest engine that passes its check.

        Args:
          model: Has the backbone.
          weights: The backbone's, by variable name.
          summary: The model's.
          image: A real one to check on, uint8 RGB [H, W, 3].
          say: Hears why the fast engine is not used.
        """
        key = str(feature_cache.cache_key(model, weights))
        runner = feature_cache.BackboneRunner(model, weights, self.session_config())
        if self.suits_fast_engine(model, summary) and not self.prefers_tensorflow:
            try:
                runner.use_fast_engine(key, image)
            except openvino_graph.Unavailable as reason:
                say(f"TensorFlow runs the backbone in float32, as {reason}.")
        return feature_cache.FeatureCache(key, runner, runner.arithmetic)

    def size_thread_pools(self, inter_op_threads: int = 1) -> None:
        """Sizes TensorFlow's thread pools. Call this before the process opens any session.

        The pools are made once, by whatever comes first: a session that only writes a
        file, a cluster's server, or TF 2's eager context. None of them is given `session_config`.
        """
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(self.thread_count)
        os.environ["TF_NUM_INTEROP_THREADS"] = str(inter_op_threads)

    def device(self) -> str:
        """Names the device in use, without opening a session."""
        return "GPU 0" if has_gpu() else f"CPU, {counted(self.thread_count, 'thread')}"


def keep_freed_memory() -> None:
    """Sets glibc's allocator in this process as `fork_server` does for a stage."""
    _set_allocator({_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0, _ARENA_MAX: 1})


def share_freed_memory() -> None:
    """Has glibc keep one heap for all threads. With one each, each keeps its own peak."""
    _set_allocator({_ARENA_MAX: 1})


def _set_allocator(options: Mapping[int, int]) -> None:
    with contextlib.suppress(AttributeError):  # Another C library.
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Has glibc give back what it holds in reserve, as it does after a graph has been built."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def unused_gpu_warning() -> Optional[str]:
    """Returns a notice with the fix, if the driver lists a GPU that TensorFlow cannot use."""
    if has_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        gpu_names = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"],
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=20,
        ).splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    if tf.__version__.startswith("1."):
        cause, fix = "as it is built without GPU support", "make setup RUNTIME=tf2"
    else:
        cause = "without CUDA 12"
        fix = f"{shlex.quote(sys.executable)} -m pip install '{_WITH_CUDA}'"
    notice = (
        f"This machine has a GPU ({errors.short_list(dict.fromkeys(gpu_names))}) that TensorFlow "
        f"{tf.__version__} cannot use {cause}, so the run is on the CPU. To use it:"
        f"\n  {fix}"
    )
    return notice if gpu_names else None
