"""Engines: the runtimes that execute an export's signatures. TensorFlow is the reference."""

import abc
import contextlib
import warnings
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, Mapping, Optional

import numpy as np
from google.protobuf import message

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.input_fns import spec

# Protobuf only warns of some damage. The filter stays, as `catch_warnings` is not thread-safe: a
# request that is being decoded would take it away while the server loads a new export.
warnings.filterwarnings("error", "Unexpected end-group")
# A warning that is raised inside protobuf's C code comes out as a SystemError.
_DAMAGE = (
    IndexError,
    OSError,
    RuntimeError,
    RuntimeWarning,
    SystemError,
    ValueError,
    message.DecodeError,
    tf.errors.OpError,
)

TENSORFLOW = "TensorFlow, fp32"  # The arithmetic that others are checked against.


class InvalidInput(Exception):
    """The graph rejects the values that it was given."""


@contextlib.contextmanager
def reporting_damage(folder: Path) -> Iterator[None]:
    """Turns a failure to parse the export in `folder` into an InputError."""
    try:
        yield
    except _DAMAGE as error:
        raise errors.InputError(
            f"{folder} is damaged. Copy it again, or run `train` again to export it anew."
        ) from error


class Engine(abc.ABC):
    """Runs the signatures of one loaded export, from any thread.

    Attributes:
      signatures: The SavedModel's SignatureDefs, by name.
      arithmetic: Names the library and the precision, on which the last digits of a result depend.
    """

    signatures: Mapping[str, Any]
    arithmetic = TENSORFLOW

    def expect_many(self, size: spec.Size) -> None:  # noqa: B027
        """Lets the engine take time over this height and width, to be faster on such images."""

    @abc.abstractmethod
    def run(
        self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()
    ) -> Dict[str, np.ndarray]:
        """Runs one signature on a batch.

        Args:
          signature: Its name.
          inputs: Its inputs by name, such as 'image', uint8 [N, H, W, 3]. An extra 'features',
            float16 [N, rows, columns, channels], stands in for a frozen backbone's output.
          skip: Names of the outputs not to compute.

        Returns:
          The other outputs by name, each with the batch as its first axis.

        Raises:
          InvalidInput: If the inputs do not fit the graph.
        """


class TensorFlowEngine(Engine):
    """Runs a SavedModel in a session of its own. The graph is final, so no call adds to it."""

    def __init__(self, folder: Path, session_config: Optional[tf.ConfigProto] = None) -> None:
        """Loads the export in `folder`, or raises InputError if it is damaged."""
        self.session = tf.Session(graph=tf.Graph(), config=session_config)
        with reporting_damage(folder):
            loaded = tf.saved_model.load(self.session, [tf.saved_model.SERVING], str(folder))
        self.signatures = loaded.signature_def
        self.session.graph.finalize()

    def run(
        self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()
    ) -> Dict[str, np.ndarray]:
        inputs, other_feeds = dict(inputs), {}
        if "features" in inputs:
            name = self.signatures["features"].outputs["features"].name
            features = self.session.graph.get_tensor_by_name(name)
            if features.dtype != tf.float16:  # The network goes on from before the cast.
                (features,) = features.op.inputs
            other_feeds[features.name] = inputs.pop("features")
        return run_signature(self.session, self.signatures[signature], inputs, skip, other_feeds)


def session_of(graph_def: tf.GraphDef, session_config: tf.ConfigProto) -> tf.Session:
    """Returns a session on a graph of its own, in which the ops keep their names."""
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        return tf.Session(config=session_config)


def without_rewrites(session_config: tf.ConfigProto) -> tf.ConfigProto:
    """Returns a copy for a session that runs only once or twice, as in a check.

    Optimizing a graph takes longer than such a run, and makes several copies of its constants.
    """
    config = tf.ConfigProto()
    config.CopyFrom(session_config)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    return config


def run_signature(
    session: tf.Session,
    signature: Any,
    inputs: Mapping[str, Any],
    skip: Collection[str],
    other_feeds: Optional[Mapping[str, Any]] = None,
) -> Dict[str, np.ndarray]:
    """Does what `Engine.run` does, for a SignatureDef. `other_feeds` are by tensor name."""
    fetches = {name: output.name for name, output in signature.outputs.items() if name not in skip}
    feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
    try:
        return session.run(fetches, {**feeds, **(other_feeds or {})})
    except tf.errors.InvalidArgumentError as error:
        # The cause is the line before the node's name. TF 2.15 puts a stack trace above it.
        cause = error.message.partition("\n\t [[")[0].strip().rpartition("\n")[2]
        raise InvalidInput(cause) from error
