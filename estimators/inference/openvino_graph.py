"""Compiles part of a TensorFlow graph with OpenVINO, once for images of every size."""

import functools
import importlib
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence

import cachetools
import cv2
import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.inference import engines
from naive_student.estimators.networks import layers

FP32, BF16 = "fp32", "bf16"
_PRECISION_HINTS = {FP32: "f32", BF16: "bf16"}
_SIZES_REMEMBERED = 8


class Unavailable(Exception):
    """OpenVINO is not installed, or cannot run the graph. The text says why, as a clause."""


@functools.lru_cache(maxsize=None)
def _runtime() -> Any:
    # Importing the package would load its converter, and with that a library for telemetry.
    blocked = "openvino.tools.ovc"
    is_imported = blocked in sys.modules
    sys.modules.setdefault(blocked, None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino.runtime")
    except ImportError as error:
        raise Unavailable("OpenVINO is not installed") from error
    finally:
        if not is_imported:
            del sys.modules[blocked]


@functools.lru_cache(maxsize=None)
def _core() -> Any:
    return _runtime().Core()


def precisions() -> List[str]:
    """Lists the precisions that this processor computes in, fastest first.

    Raises:
      Unavailable: If OpenVINO is not installed.
    """
    has_bf16 = "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [BF16, FP32] if has_bf16 else [FP32]


def arithmetic(precision: str) -> str:
    """Names OpenVINO's release and a precision, on which the last digits of a result depend."""
    return f"OpenVINO {_runtime().get_version().partition('-')[0]}, {precision}"


class CompiledGraph:
    """A function of one image, which any thread may call."""

    def __init__(
        self,
        graph_def: tf.GraphDef,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        precision: str,
        threads: int,
        example: Optional[Mapping[str, Any]] = None,
    ) -> None:
        """Compiles the ops that lie between the inputs and the outputs.

        Args:
          graph_def: With constants for weights, no loops, and each node's output shapes.
          inputs: The names of their ops, by key. They include 'image' and 'scale'.
          outputs: The same for the outputs.
          precision: FP32 or BF16.
          threads: How many one call may use.
          example: Inputs whose size all others will have, which lets more ops be fused.

        Raises:
          Unavailable: If OpenVINO is absent, or lacks one of the ops.
        """
        self._inputs, self._outputs = dict(inputs), dict(outputs)
        marked = [node.name for node in graph_def.node if _is_marked(node)]
        part = cut(graph_def, [*inputs.values(), *marked], list(outputs.values()))
        self._fed = {node.name for node in part.node if node.op == "Placeholder"}
        exact_ops = sorted(self._fed.intersection(marked))
        self._prelude = _Prelude(graph_def, inputs, exact_ops, is_for_video=bool(example))
        self._lock = threading.Lock()
        config = {
            "INFERENCE_PRECISION_HINT": _PRECISION_HINTS[precision],
            "INFERENCE_NUM_THREADS": threads,
            # Pinned threads would fight other processes for the first core. It takes both settings.
            "AFFINITY": "NONE",
            "ENABLE_CPU_PINNING": "NO",
            # The cache of kernels keeps its full capacity: on Intel processors, a kernel that it
            # forgets still takes memory, and takes more when its size comes again.
        }
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "graph.pb"
                path.write_bytes(part.SerializeToString())
                del part
                model = _core().read_model(str(path))
                if example:
                    model.reshape({op: list(one.shape) for op, one in self._feeds(example).items()})
                self._request = _core().compile_model(model, "CPU", config).create_infer_request()
        except RuntimeError as error:
            raise Unavailable(f"OpenVINO cannot compile it ({_last_line(error)})") from error

    def __call__(self, inputs: Mapping[str, Any]) -> Dict[str, np.ndarray]:
        """Takes and returns arrays by key, each with a batch of one but for 'scale'.

        Raises:
          Unavailable: If OpenVINO fails on these inputs.
        """
        with self._lock:
            try:
                results = self._request.infer(self._feeds(inputs))
            except RuntimeError as error:
                raise Unavailable(f"OpenVINO cannot run it ({_last_line(error)})") from error
        return {key: results[f"{op}:0"] for key, op in self._outputs.items()}

    def _feeds(self, inputs: Mapping[str, Any]) -> Dict[str, np.ndarray]:
        values = {op: inputs[key] for key, op in self._inputs.items()}
        values.update(self._prelude(inputs["image"], inputs["scale"]))
        return {f"{op}:0": np.require(values[op], requirements="CW") for op in self._fed}


class _Prelude:
    """Computes what must be exact in any precision: the resized image, and the size constants."""

    def __init__(
        self, graph_def: tf.GraphDef, inputs: Mapping[str, str], ops: List[str], is_for_video: bool
    ) -> None:
        self._image_op, self._scale_op = inputs["image"], inputs["scale"]
        self._resized_ops = [op for op in ops if layers.RESIZED_IMAGE in op]
        self._constant_ops = [op for op in ops if op not in self._resized_ops]
        self._is_for_video = is_for_video
        part = cut(graph_def, [self._image_op, self._scale_op], ops)
        # In the caller's thread, which may be one of TensorFlow's own.
        config = tf.ConfigProto(inter_op_parallelism_threads=-1, device_count={"GPU": 0})
        self._session = engines.session_of(part, config)
        # By size and scale: the constants, and each resized image's size if OpenCV is to make them.
        self._by_size: cachetools.LRUCache = cachetools.LRUCache(_SIZES_REMEMBERED)

    def __call__(self, image: np.ndarray, scale: float) -> Dict[str, np.ndarray]:
        def run(ops: List[str]) -> Dict[str, np.ndarray]:
            feeds = {f"{self._image_op}:0": image, f"{self._scale_op}:0": scale}
            return self._session.run({op: f"{op}:0" for op in ops}, feeds) if ops else {}

        size = image.shape, float(scale)
        if size not in self._by_size:
            values = run([*self._constant_ops, *self._resized_ops])
            constants = {op: values[op] for op in self._constant_ops}
            targets = {op: values[op].shape[1:3] for op in self._resized_ops}
            suits_opencv = all(self._suits_opencv(image.shape[1:3], to) for to in targets.values())
            self._by_size[size] = constants, targets if suits_opencv else None
            if not suits_opencv:
                return values
        constants, targets = self._by_size[size]
        if not targets:
            return {**constants, **run(self._resized_ops)}
        pixels = image[0].astype(np.float32)
        resized = {op: cv2.resize(pixels, target[::-1])[None] for op, target in targets.items()}
        return {**constants, **resized}

    def _suits_opencv(self, size: Sequence[int], target: Sequence[int]) -> bool:
        """Whether the image keeps its size, or is a video's and shrinks to no less than half.

        The graph then takes one bilinear step. OpenCV takes it faster, but rounds otherwise, so it
        resizes nothing that is cached or trained on.
        """
        is_one_step = all(old <= 2 * new for old, new in zip(size, target))
        return size == target or (self._is_for_video and is_one_step)


def _is_marked(node: tf.NodeDef) -> bool:
    own_name = node.name.rpartition("/")[2]
    return own_name.startswith((layers.SIZE_CONSTANT, layers.RESIZED_IMAGE))


def cut(graph_def: tf.GraphDef, inputs: List[str], outputs: List[str]) -> tf.GraphDef:
    """Returns the nodes that the outputs need, with placeholders for the inputs.

    Waiting for an assertion is dropped.
    """
    nodes = {node.name: node for node in graph_def.node}
    needed, pending = set(), list(outputs)
    while pending:
        name = pending.pop().lstrip("^").partition(":")[0]
        if name not in needed and nodes[name].op != "Assert":
            needed.add(name)
            pending += [] if name in inputs else nodes[name].input
    part = tf.GraphDef(versions=graph_def.versions)
    for node in graph_def.node:
        if node.name in needed and node.name in inputs and node.op != "Placeholder":
            placeholder = part.node.add(name=node.name, op="Placeholder")
            placeholder.attr["dtype"].type = node.attr["DstT" if node.op == "Cast" else "T"].type
            placeholder.attr["shape"].shape.CopyFrom(node.attr["_output_shapes"].list.shape[0])
        elif node.name in needed:
            copy = part.node.add()
            copy.CopyFrom(node)
            copy.input[:] = [name for name in node.input if name[0] != "^" or name[1:] in needed]
    return part


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]
