"""Writes a SavedModel that needs nothing but TensorFlow, and the card that describes it."""

import dataclasses
from pathlib import Path
from typing import Any, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student import compat, errors, files, serialization
from naive_student.compat import tf
from naive_student.estimators.inference import feature_cache
from naive_student.estimators.networks import layers, network
from naive_student.estimators.tasks.base import Tensors
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns import spec

GRAPH_FILE = "saved_model.pb"
METADATA_FILE = "assets.extra/model.json"


@dataclasses.dataclass(frozen=True)
class Metadata(serialization.StoredRecord):
    """What a SavedModel's user needs besides the graph.

    Attributes:
      task: The task's name.
      classes: In id order.
      working_size: The shorter side to which the graph shrinks larger images.
      dataset: The `dataset.*` settings that it was trained with, the EXIF rule among them.
      features: Names a frozen backbone's features in the cache.
    """

    FORMAT = "model"

    task: str
    classes: Sequence[spec.Class]
    working_size: Optional[int]
    dataset: Mapping[str, Any]
    features: Optional[str] = None

    @property
    def upright(self) -> bool:
        return self.dataset["exif"] == "apply"

    @classmethod
    def load(cls, folder: Path) -> "Metadata":
        if not (folder / METADATA_FILE).exists():
            raise errors.InputError(
                f"{folder / METADATA_FILE} is missing. Copy the export whole, or export it again."
            )
        return serialization.read(folder / METADATA_FILE, cls)


def write(
    folder: Path, model: Model, weights: Mapping[str, np.ndarray], dataset: Mapping[str, Any]
) -> None:
    """Writes the folder in one step."""
    with tf.Graph().as_default(), layers.as_constants(weights):
        image = tf.placeholder(tf.uint8, [None, None, None, 3], "image")
        scale = tf.placeholder(tf.float32, [], "scale")
        encoded = tf.placeholder(tf.string, [None], "image_bytes")
        decoded = tf.map_fn(_decode, encoded, tf.uint8, back_prop=False)

        task, domain = model.task, model.domain

        def scores(pixels: tf.Tensor) -> Tensors:
            return task.scores(model.infer(pixels), tf.shape(pixels)[1:3])

        outputs = model.infer(image, scale)
        scaled = task.scores(outputs, tf.shape(image)[1:3])
        given = {
            name: tf.placeholder(value.dtype, value.shape, name) for name, value in scaled.items()
        }
        signature = tf.saved_model.predict_signature_def
        signatures = {
            "serving_default": signature({"image": image}, task.decide(scores(image), domain)),
            "encoded": signature({"image_bytes": encoded}, task.decide(scores(decoded), domain)),
            "scores": signature({"image": image, "scale": scale}, scaled),
            "decide": signature(given, task.decide(given, domain)),
        }
        if network.ENCODED in outputs:
            signatures["features"] = signature(
                {"image": image, "scale": scale}, {"features": outputs[network.ENCODED]}
            )
        features = feature_cache.cache_key(model, weights)
        with files.replacing(folder) as temporary, tf.Session() as session:
            builder = tf.saved_model.Builder(str(temporary))
            builder.add_meta_graph_and_variables(
                session, [tf.saved_model.SERVING], signatures, strip_default_attrs=True
            )
            builder.save()
            metadata = Metadata(task.NAME, domain.classes, domain.working_size, dataset, features)
            serialization.write(temporary / METADATA_FILE, metadata)


def _decode(content: tf.Tensor) -> tf.Tensor:
    # This method gives Pillow's pixels, which the model was trained on. The default does not.
    image = tf.cond(
        tf.image.is_jpeg(content),
        lambda: tf.image.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.image.decode_png(content, 3),
    )
    image.set_shape([None, None, 3])
    return image


def read_signature(folder: Path, name: str) -> Tuple[Any, tf.GraphDef]:
    """Returns one signature of an export, and the part of the graph that it needs."""
    stored = compat.SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
    signature = stored.signature_def[name]
    needed = [output.name.partition(":")[0] for output in signature.outputs.values()]
    return signature, tf.graph_util.extract_sub_graph(stored.graph_def, needed)


def import_scores(folder: Path, images: tf.Tensor) -> Tensors:
    """Runs an export within the current graph.

    Its weights are constants, so nothing trains them.
    """
    signature, graph = read_signature(folder, "scores")
    given = {signature.inputs["image"].name: images, signature.inputs["scale"].name: tf.ones([])}
    names = {key: output.name for key, output in signature.outputs.items()}
    return dict(zip(names, tf.import_graph_def(graph, given, list(names.values()), "teacher")))


def digest(folder: Path) -> str:
    return files.digest_files(
        path for path in (folder / GRAPH_FILE, folder / METADATA_FILE) if path.is_file()
    )
