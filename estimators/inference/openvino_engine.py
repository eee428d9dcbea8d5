"""The fast engine: runs an export with OpenVINO, in a precision that has been checked on it."""

import threading
from pathlib import Path
from typing import Any, Callable, Collection, Dict, FrozenSet, Mapping, Optional

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, export, openvino_graph

Arrays = Dict[str, np.ndarray]


class OpenVinoEngine(engines.Engine):
    """Runs the network one image at a time. Each part is compiled when it is first needed.

    TensorFlow runs the `decide` signature, which has no weights. It takes over altogether if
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
        self._compiled: Dict[FrozenSet[str], openvino_graph.CompiledGraph] = {}
        self._decide_session: Optional[tf.Session] = None
        self._tensorflow: Optional[engines.Engine] = None
        self._lock = threading.Lock()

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
            inputs.update(self._part({"features": names.features})(inputs))
        if signature in ("features", "batch_features"):
            return {"features": inputs["features"]}
        if signature in ("scores", "batch_scores"):
            return self._part(names.scores)(inputs)
        if not names.decisions:
            return self._decide(self._part(names.scores)(inputs), skip)
        wanted = {name: op for name, op in names.decisions.items() if name not in skip}
        return self._part(wanted)(inputs)

    def _part(self, outputs: Mapping[str, str]) -> openvino_graph.CompiledGraph:
        """Returns the graph up to these outputs. What follows a frozen backbone starts there."""
        ops, inputs = frozenset(outputs.values()), dict(self._names.inputs)
        if self._names.features and self._names.features not in ops:
            inputs["features"] = self._names.features
        with self._lock:
            if ops not in self._compiled:
                threads = self._session_config.intra_op_parallelism_threads
                self._compiled[ops] = openvino_graph.CompiledGraph(
                    self._meta_graph.graph_def, inputs, outputs, self._precision, threads
                )
            return self._compiled[ops]

    def _decide(self, scores: Mapping[str, Any], skip: Collection[str]) -> Arrays:
        signature = self.signatures["decide"]
        with self._lock:
            if self._decide_session is None:
                ops = [output.name.partition(":")[0] for output in signature.outputs.values()]
                ops += [input_.name.partition(":")[0] for input_ in signature.inputs.values()]
                graph_def = tf.graph_util.extract_sub_graph(self._meta_graph.graph_def, ops)
                with tf.Graph().as_default():
                    tf.import_graph_def(graph_def, name="")
                    self._decide_session = tf.Session(config=self._session_config)
        return engines.run_signature(self._decide_session, signature, scores, skip)
