"""Checks the fast engine against TensorFlow, and chooses the engine that runs an export."""

import dataclasses
import gc
import threading
from pathlib import Path
from typing import (
    Any,
    Callable,
    Collection,
    Dict,
    FrozenSet,
    List,
    Mapping,
    Optional,
    Sequence,
    Set,
)

import cachetools
import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, export, openvino_graph
from naive_student.estimators.inference.openvino_graph import BF16, FP32
from naive_student.estimators.inference.predictor import Predictor
from naive_student.input_fns import spec

Arrays = Dict[str, np.ndarray]

AUTO = "auto"
CHOICES = AUTO, FP32, BF16
_MIN_AGREEMENT = {FP32: 0.999, BF16: 0.985}
_MIN_CLASS_IOU = 0.9
_PARTS_KEPT = 8


class OpenVinoEngine(engines.Engine):
    """Runs the network one image at a time. Each part is compiled when it is first needed.

    TensorFlow makes the decisions, which have no weights. It takes over altogether if
    OpenVINO fails.
    """

    def __init__(
        self,
        folder: Path,
        precision: str,
        session_config: tf.ConfigProto,
        on_fallback: Optional[Callable[[str], None]] = None,
    ) -> None:
        """Reads the export, or raises InputError if it is damaged.

        Args:
          folder: An export that has a graph for a single image.
          precision: One of `openvino_graph.precisions()`.
          session_config: Gives the number of threads too.
          on_fallback: Is told why TensorFlow takes over. With None, `run` raises Unavailable.
        """
        names = export.Metadata.load(folder).single_image
        assert names is not None
        self._folder, self._names, self._precision = folder, names, precision
        self._session_config, self._on_fallback = session_config, on_fallback
        self.arithmetic = openvino_graph.arithmetic(precision)
        with engines.reporting_damage(folder):
            self._meta_graph = export.read_meta_graph(folder)
        self.signatures = self._meta_graph.signature_def
        # By their output ops, and by the image's shape if they take only one.
        self._compiled: cachetools.LRUCache = cachetools.LRUCache(_PARTS_KEPT)
        self._sessions: Dict[FrozenSet[str], tf.Session] = {}
        self._tensorflow: Optional[engines.Engine] = None
        self._lock = threading.Lock()
        self._expected_sizes: Set[spec.Size] = set()

    def expect_many(self, size: spec.Size) -> None:
        if not self._names.features:  # A transformer gains too little for a copy of its weights.
            self._expected_sizes.add(size)

    def run(self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()) -> Arrays:
        if signature == "decide":
            return self._decide(inputs, skip)
        if self._tensorflow is None:
            try:
                return self._run_network(signature, inputs, skip)
            except openvino_graph.Unavailable as error:
                if self._on_fallback is None:
                    raise
                self._on_fallback(str(error))
                self._tensorflow = engines.TensorFlowEngine(self._folder, self._session_config)
                self.arithmetic = self._tensorflow.arithmetic
        return self._tensorflow.run(signature, inputs, skip)

    def _run_network(
        self, signature: str, inputs: Mapping[str, Any], skip: Collection[str]
    ) -> Arrays:
        batched = [name for name in ("image", "features") if name in inputs]
        scale, results = np.float32(inputs.get("scale", 1)), []
        for index in range(len(inputs["image"])):
            one = {name: inputs[name][index : index + 1] for name in batched}
            results.append(self._run_one(signature, {**one, "scale": scale}, skip))
        if len(results) == 1:
            return results[0]
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def _run_one(self, signature: str, inputs: Arrays, skip: Collection[str]) -> Arrays:
        names = self._names
        if names.features and "features" not in inputs:
            inputs.update(self._run_part({"features": names.features}, inputs))
        if signature in ("features", "batch_features"):
            dtype = tf.as_dtype(self.signatures[signature].outputs["features"].dtype)
            return {"features": inputs["features"].astype(dtype.as_numpy_dtype)}
        if signature in ("scores", "batch_scores"):
            return self._run_part(names.scores, inputs)
        if not names.decisions:
            return self._decide(self._run_part(names.scores, inputs), skip)
        wanted = {name: op for name, op in names.decisions.items() if name not in skip}
        if not names.heads:
            return self._run_part(wanted, inputs)
        fed = {"image": names.inputs["image"], **names.heads}
        values = {**inputs, **self._run_part(names.heads, inputs)}
        session = self._session_for(list(fed.values()), list(names.decisions.values()))
        feeds = {f"{op}:0": values[name] for name, op in fed.items()}
        return session.run({name: f"{op}:0" for name, op in wanted.items()}, feeds)

    def _run_part(self, outputs: Mapping[str, str], values: Arrays) -> Arrays:
        """Runs the graph up to these outputs. What follows a frozen backbone starts there."""
        ops, inputs = frozenset(outputs.values()), dict(self._names.inputs)
        if self._names.features and self._names.features not in ops:
            inputs["features"] = self._names.features
        size = values["image"].shape[1:3]
        is_fixed = size in self._expected_sizes and values["scale"] == 1
        key, example = ((ops, size), values) if is_fixed else ((ops, None), None)
        with self._lock:
            if key not in self._compiled:
                threads = self._session_config.intra_op_parallelism_threads
                self._compiled[key] = openvino_graph.CompiledGraph(
                    self._meta_graph.graph_def, inputs, outputs, self._precision, threads, example
                )
            compiled = self._compiled[key]
        return compiled(values)

    def _decide(self, scores: Mapping[str, Any], skip: Collection[str]) -> Arrays:
        signature = self.signatures["decide"]
        inputs, outputs = (
            [tensor.name.partition(":")[0] for tensor in tensors.values()]
            for tensors in (signature.inputs, signature.outputs)
        )
        return engines.run_signature(self._session_for(inputs, outputs), signature, scores, skip)

    def _session_for(self, inputs: List[str], outputs: List[str]) -> tf.Session:
        """Returns a session that holds the ops between these, and no others."""
        with self._lock:
            if frozenset(outputs) not in self._sessions:
                part = openvino_graph.cut(self._meta_graph.graph_def, inputs, [*inputs, *outputs])
                self._sessions[frozenset(outputs)] = engines.session_of(part, self._session_config)
            return self._sessions[frozenset(outputs)]


class _DefaultSignatureEngine(engines.Engine):
    """TensorFlow with `serving_default` alone, as an export's other signatures are slow to load."""

    def __init__(self, folder: Path, session_config: tf.ConfigProto) -> None:
        signature, graph_def = export.read_signature(folder, "serving_default")
        self.signatures = {"serving_default": signature}
        self._session = engines.session_of(graph_def, engines.without_rewrites(session_config))

    def run(self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()) -> Arrays:
        return engines.run_signature(self._session, self.signatures[signature], inputs, skip)


def check(
    folder: Path,
    images: Sequence[np.ndarray],
    session_config: tf.ConfigProto,
    heartbeat: Callable[[], None] = lambda: None,
) -> None:
    """Compares each precision of this processor with the SavedModel, and records the results.

    Args:
      folder: An export that has a graph for a single image. Its metadata is rewritten.
      images: Real ones that show every class, each uint8 RGB [H, W, 3].
      session_config: For both engines.
      heartbeat: Called after each image.
    """
    metadata = export.Metadata.load(folder)

    def labels(engine: engines.Engine) -> np.ndarray:
        predictor, maps = Predictor(metadata, engine), []
        for image in images:
            maps.append(np.ravel(predictor.predict(image, labels_only=True)["labels"]))
            heartbeat()
        return np.concatenate(maps)

    try:
        available = openvino_graph.precisions()
    except openvino_graph.Unavailable:
        return
    # Each graph holds copies of the weights, and its cycles keep it alive until a collection.
    gc.collect()
    expected = labels(_DefaultSignatureEngine(folder, session_config))
    checks: Dict[str, export.PrecisionCheck] = {}
    for precision in available:
        gc.collect()
        try:
            actual = labels(OpenVinoEngine(folder, precision, session_config))
        except openvino_graph.Unavailable as error:
            checks[precision] = export.PrecisionCheck(passed=False, failure=str(error))
        else:
            agreement = round(float(np.mean(actual == expected)), 5)
            passed = agreement >= _MIN_AGREEMENT[precision]
            changed = changed_classes(expected, actual, metadata.classes) if passed else []
            failure = f"OpenVINO's {precision} failed its check on {errors.short_list(changed)}"
            checks[precision] = export.PrecisionCheck(
                passed and not changed, agreement, failure if changed else None
            )
    dataclasses.replace(metadata, precisions=checks).save(folder)


def changed_classes(
    expected: np.ndarray, actual: np.ndarray, classes: Sequence[spec.Class]
) -> List[str]:
    """Names the classes on which two engines differ. A rare one hardly counts among all labels.

    Args:
      expected: Class ids of any shape, such as those of several images' pixels.
      actual: The same from the other engine.
      classes: In id order.
    """
    both, in_expected, in_actual = (
        np.bincount(ids.ravel(), minlength=len(classes))[: len(classes)]
        for ids in (expected[expected == actual], expected, actual)
    )
    union = in_expected + in_actual - both
    # Rounding moves some pixels of any outline, and those are much of a small object. A single
    # label is a whole image's, for a classifier.
    allowed = (1 - _MIN_CLASS_IOU) * union + np.sqrt(union) * (union > 1)
    return [class_.name for class_, differs in zip(classes, union - both > allowed) if differs]


def load(
    folder: Path, precision: str, session_config: tf.ConfigProto, say: Callable[[str], None]
) -> Predictor:
    """Loads an export on the engine that a precision calls for.

    Args:
      folder: The export.
      precision: FP32 is the SavedModel in TensorFlow. AUTO is the fastest precision that this
        processor has and that has passed its check.
      session_config: For any engine.
      say: Gets one line if TensorFlow must stand in for the fast engine.
    """

    def fall_back(reason: str) -> None:
        say(f"TensorFlow runs the model in float32, as {reason}.")

    metadata = export.Metadata.load(folder)
    if precision == BF16 or (precision == AUTO and metadata.single_image):
        try:
            chosen = _choose(metadata, [BF16, FP32] if precision == AUTO else [BF16])
            return Predictor(metadata, OpenVinoEngine(folder, chosen, session_config, fall_back))
        except openvino_graph.Unavailable as error:
            fall_back(str(error))
    return Predictor(metadata, engines.TensorFlowEngine(folder, session_config))


def _choose(metadata: export.Metadata, wanted: Sequence[str]) -> str:
    """Returns the first usable precision, or raises Unavailable with what rules the last out."""
    available, obstacle = openvino_graph.precisions(), None
    for precision in wanted:
        obstacle = _obstacle(precision, available, metadata.precisions.get(precision))
        if obstacle is None:
            return precision
    raise openvino_graph.Unavailable(obstacle)


def _obstacle(
    precision: str, available: Sequence[str], result: Optional[export.PrecisionCheck]
) -> Optional[str]:
    if precision not in available:
        return f"this processor has no {precision}"
    if result is None:
        return f"OpenVINO's {precision} has not been checked on this export"
    if result.failure:
        return result.failure
    if not result.passed:
        return f"OpenVINO's {precision} failed its check: {result.agreement:.1%} of labels agreed"
    return None
