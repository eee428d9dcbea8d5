"""Exports a user's model with the Estimator's own `export_saved_model`, and loads such exports."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, ClassVar, Dict, Mapping, NamedTuple, Optional, Set

import numpy as np

from naive_student.base import compat, errors, files, serialization
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.custom import functions, teacher, user_code
from naive_student.estimators.inference import engines, export
from naive_student.estimators.training import graph_queries

DEFAULT_SIGNATURE = "serving_default"


@dataclasses.dataclass(frozen=True)
class Metadata(serialization.StoredRecord):
    """Marks a SavedModel as a Workload's, and names the round that trained it."""

    FORMAT = "workload_model"
    FILE: ClassVar[str] = "assets.extra/workload.json"

    round: str


def is_export(folder: Path) -> bool:
    """Whether a SavedModel is of a user's own model, and not of an image task."""
    return (folder / Metadata.FILE).exists()


def read_metadata(folder: Path) -> Metadata:
    """Reads the metadata of such an export."""
    return serialization.read(folder / Metadata.FILE, Metadata)


class SignatureModel:
    """A SavedModel in a session of its own, to run from any thread.

    Attributes:
      metadata: What travels with the export.
      signatures: Its SignatureDefs, by name.
    """

    def __init__(self, folder: Path, session_config: Optional[tf.ConfigProto] = None) -> None:
        """Loads the export in `folder`, or raises InputError if it is damaged."""
        self.metadata = read_metadata(folder)
        engine = engines.TensorFlowEngine(folder, session_config)
        self._session, self.signatures = engine.session, engine.signatures

    def predict(self, inputs: Any, signature: str = DEFAULT_SIGNATURE) -> Dict[str, np.ndarray]:
        """Runs a signature on a batch.

        Args:
          inputs: Arrays or nested lists by name. A signature's only input needs no name. A sparse
            one is a tf.SparseTensorValue.
          signature: Its name.

        Returns:
          Its outputs by name.

        Raises:
          InputError: If the inputs do not fit.
        """
        if signature not in list(self.signatures):
            raise errors.InputError(
                f"The model has no signature '{signature}'. "
                f"{errors.suggest(signature, self.signatures)}"
            )
        input_infos = self.signatures[signature].inputs
        output_infos = self.signatures[signature].outputs
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(list(input_infos)[:1], inputs)
        if set(inputs) != set(input_infos):
            raise errors.InputError(
                f"This signature takes {sorted(input_infos)}, each by its name."
            )
        feeds = {self._tensor(input_infos[name]): value for name, value in inputs.items()}
        try:
            return self._session.run(
                {name: self._tensor(info) for name, info in output_infos.items()}, feeds
            )
        except (tf.errors.InvalidArgumentError, TypeError, ValueError) as error:
            cause = getattr(error, "message", str(error)).splitlines()[0].rstrip(".")
            raise errors.InputError(f"The model cannot take these inputs: {cause}.") from error

    def _tensor(self, info: Any) -> Any:
        return tf.saved_model.get_tensor_from_tensor_info(info, self._session.graph)


class _Receiver(NamedTuple):
    """A ServingInputReceiver that leaves the features' structure as it is."""

    features: Any
    receiver_tensors: Dict[str, Any]


@dataclasses.dataclass
class Exporter:
    """Writes one round's SavedModel.

    Attributes:
      functions: The user's.
      eval_input_fn: Without a `receiver_fn`, the model takes features like this input's.
      receiver_fn: The user's `serving_input_receiver_fn`.
    """

    functions: functions.Functions
    eval_input_fn: Callable
    receiver_fn: Optional[Callable] = None

    def receiver(self, config: tf.estimator.RunConfig) -> Any:
        """Builds the serving input."""
        if self.receiver_fn is None:
            return self._placeholders(config)
        with user_code.explained("building the serving input", self.receiver_fn):
            mode = tf.estimator.ModeKeys.PREDICT
            receiver = self.functions.call_input_fn(self.receiver_fn, mode, config)
            if not hasattr(receiver, "receiver_tensors"):
                raise errors.InputError(
                    f"it returns {type(receiver).__name__}. Return a "
                    "tf.estimator.export.ServingInputReceiver."
                )
            return receiver

    def predict_spec(self, config: tf.estimator.RunConfig) -> tf.estimator.EstimatorSpec:
        """Builds the serving input and the PREDICT graph, without any teacher's weights."""
        teacher.leave_out_of(tf.get_default_graph())
        features, mode = self.receiver(config).features, tf.estimator.ModeKeys.PREDICT
        return self.functions.call_model_fn(features, None, mode, config)

    def write(self, folder: Path, checkpoint: Path, session_config: tf.ConfigProto) -> None:
        """Exports a checkpoint, so that the folder appears whole or not at all."""
        added: Dict[str, Any] = {}
        unused_inputs: Set[str] = set()

        def receiver_fn() -> Any:
            if not serves_teacher:
                teacher.leave_out_of(tf.get_default_graph())
            return self.receiver(estimator.config)

        def model_fn(
            features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
        ) -> tf.estimator.EstimatorSpec:
            given = teacher.by_name(features)  # Before the model_fn can change the dict.
            spec = self.functions.call_model_fn(features, labels, mode, config)
            added[teacher.SIGNATURE] = _signature(given, spec.predictions)
            if self.receiver_fn is None:
                used = graph_queries.ancestors(graph_queries.tensors_in(served_tensors(spec)))
                unused_inputs.update(_plain(name) for name in given if not _in(given[name], used))
            return spec

        with tempfile.TemporaryDirectory() as scratch:
            estimator = estimators.build(model_fn, Path(scratch), session_config)
            serves_teacher = self._serves_teacher(estimator.config)
            path = estimator.export_saved_model(
                scratch, receiver_fn, checkpoint_path=str(checkpoint)
            )
            exported = Path(os.fsdecode(path))
            saved_model = compat.SavedModel.FromString((exported / export.GRAPH_FILE).read_bytes())
            _complete(saved_model.meta_graphs[0].signature_def, added, unused_inputs)
            (exported / export.GRAPH_FILE).write_bytes(saved_model.SerializeToString())
            serialization.write(exported / Metadata.FILE, Metadata(self.functions.params["round"]))
            export.seal(exported)
            with files.replacing(folder) as temporary:
                shutil.copytree(exported, temporary)

    def _serves_teacher(self, config: tf.estimator.RunConfig) -> bool:
        if not self.functions.params["teacher"]:
            return False
        with tf.Graph().as_default():
            tf.train.create_global_step()
            return teacher.is_missed_by(served_tensors(self.predict_spec(config)))

    def _placeholders(self, config: tf.estimator.RunConfig) -> _Receiver:
        with tf.Graph().as_default():
            tf.train.create_global_step()
            mode = tf.estimator.ModeKeys.EVAL
            batch = self.functions.call_input_fn(self.eval_input_fn, mode, config)
            examples, _ = functions.features_and_labels(batch)

        def placeholder(example: Any) -> Any:
            rank = example.shape.ndims
            shape = [None, *example.shape.as_list()[1:]] if rank else example.shape
            if isinstance(example, tf.SparseTensor):
                return tf.sparse.placeholder(example.dtype, [None] * rank if rank else None)
            return tf.placeholder(example.dtype, shape)

        features = tf.nest.map_structure(placeholder, examples)
        inputs = {_plain(name): value for name, value in teacher.by_name(features).items()}
        return _Receiver(features, inputs)


def served_tensors(spec: tf.estimator.EstimatorSpec) -> Any:
    """Returns every tensor that a PREDICT spec exports, nested."""
    attributes = "outputs", "scores", "classes", "value"
    outputs = (spec.export_outputs or {}).values()
    return [spec.predictions, [getattr(one, name, None) for one in outputs for name in attributes]]


def _plain(name: str) -> str:
    return "input" if name == teacher.UNNAMED else name


def _in(value: Any, ops: Any) -> bool:
    return any(tensor.op in ops for tensor in graph_queries.tensors_in(value))


def _signature(features: Dict[str, Any], predictions: Any) -> Any:
    """Returns the SignatureDef from the features that matter to the dense predictions."""
    outputs = {
        name: value
        for name, value in teacher.by_name(predictions).items()
        if isinstance(value, tf.Tensor)
    }
    used = graph_queries.ancestors(outputs.values())
    inputs = {
        name: value
        for name, value in features.items()
        if isinstance(value, (tf.Tensor, tf.SparseTensor)) and _in(value, used)
    }
    input_infos, output_infos = (
        {name: tf.saved_model.build_tensor_info(value) for name, value in tensors.items()}
        for tensors in (inputs, outputs)
    )
    return tf.saved_model.build_signature_def(
        input_infos, output_infos, tf.saved_model.PREDICT_METHOD_NAME
    )


def _complete(signatures: Any, added: Dict[str, Any], unused_inputs: Set[str]) -> None:
    for signature in signatures.values():
        for name in unused_inputs.intersection(signature.inputs):
            del signature.inputs[name]
    # The Estimator drops a canned head's default, unless the input is a serialized tf.Example.
    if DEFAULT_SIGNATURE not in signatures:
        stand_in = signatures["predict"] if "predict" in signatures else added[teacher.SIGNATURE]
        added = {**added, DEFAULT_SIGNATURE: stand_in}
    for name, signature in added.items():
        signatures[name].CopyFrom(signature)
