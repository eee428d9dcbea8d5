"""Loads the export of a user's own model, and runs any of its signatures."""

import dataclasses
from pathlib import Path
from typing import Any, ClassVar, Dict, Mapping, Optional

import numpy as np

from naive_student.base import errors, serialization
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines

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
        self._session = tf.Session(graph=tf.Graph(), config=session_config)
        with engines.reporting_damage(folder):
            loaded = tf.saved_model.load(self._session, [tf.saved_model.SERVING], str(folder))
        self.signatures = loaded.signature_def
        self._session.graph.finalize()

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
        input_infos, output_infos = (
            self.signatures[signature].inputs,
            self.signatures[signature].outputs,
        )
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
