"""Writes a model as a SavedModel that needs only TensorFlow, and reads its graph and metadata."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import compat, errors, files, serialization
from naive_student.base.compat import tf
from naive_student.estimators.inference import feature_cache
from naive_student.estimators.inference.image_bytes import decode, within_limit
from naive_student.estimators.networks import layers, network
from naive_student.estimators.tasks.base import Tensors
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import DEFAULT, Decoding

GRAPH_FILE = "saved_model.pb"
METADATA_FILE = "assets.extra/model.json"
SEAL_FILE = "assets.extra/digest.json"
ONE_IMAGE = "one_image"  # The name of a signature.


@dataclasses.dataclass(frozen=True)
class SingleImageGraph:
    """Names the ops of the network's copy for one image, which has no loops, for other engines.

    Attributes:
      inputs: 'image' and 'scale'.
      features: A frozen backbone's float16 output.
      scores: The outputs of `Task.scores`.
      decisions: Those of `Task.decide`. Without `heads`, none if only TensorFlow can run that.
      heads: The network's outputs, from which TensorFlow is to compute the decisions.
    """

    inputs: Dict[str, str]
    features: Optional[str]
    scores: Dict[str, str]
    decisions: Dict[str, str]
    heads: Dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class PrecisionCheck:
    """How the fast engine, in one precision, compared with the SavedModel on real images.

    Attributes:
      passed: Whether it may be used.
      agreement: The share of the labels that were the same.
      failure: Why it could not run, or the classes that it changed.
    """

    passed: bool
    agreement: Optional[float] = None
    failure: Optional[str] = None


@dataclasses.dataclass(frozen=True)
class Metadata(serialization.StoredRecord):
    """What a SavedModel's user needs besides the graph.

    Attributes:
      task: The task's name.
      classes: In id order.
      working_size: The shorter side to which the graph shrinks larger images.
      dataset: The `dataset.*` settings that it was trained with, the EXIF rule among them.
      features: The key of a frozen backbone's features in the cache, or None for any other.
      bands: The bands of an image file that training used, as in `Decoding`.
      value_range: The values of deep images that were black and white in training.
      single_image: None for a model that only TensorFlow runs.
      precisions: The fast engine's checks, by precision.
    """

    FORMAT = "model"
    FORMAT_VERSION = 2

    task: str
    classes: Sequence[spec.Class]
    working_size: Optional[int]
    dataset: Mapping[str, Any]
    features: Optional[str] = None
    bands: Optional[Sequence[int]] = None
    value_range: Optional[Sequence[float]] = None
    single_image: Optional[SingleImageGraph] = None
    precisions: Dict[str, PrecisionCheck] = dataclasses.field(default_factory=dict)

    @property
    def decoding(self) -> Decoding:
        """How image files become the model's input."""
        return Decoding(self.dataset["exif"] == "apply", self.bands, self.value_range)

    @classmethod
    def load(cls, folder: Path) -> "Metadata":
        """Reads an export's metadata, or raises InputError if it is missing or damaged."""
        if not (folder / METADATA_FILE).exists():
            raise errors.InputError(
                f"{folder / METADATA_FILE} is missing, and this is for the image tasks. Copy "
                "the export whole. For a Workload's, use `predict`, `serve` or naive_student.load."
            )
        return serialization.read(folder / METADATA_FILE, cls)

    def save(self, folder: Path) -> None:
        """Writes this as an export's metadata."""
        serialization.write(folder / METADATA_FILE, self)


def write(
    folder: Path,
    model: Model,
    weights: Mapping[str, np.ndarray],
    dataset: Mapping[str, Any],
    decoding: Decoding = DEFAULT,
    for_fast_engine: bool = False,
) -> None:
    """Writes a SavedModel with its metadata, so that the folder appears whole or not at all.

    Its signatures are:
      serving_default: From 'image', uint8 RGB [N, H, W, 3], to the outputs of `Task.decide`.
      encoded: The same from 'image_bytes', string [N]: JPEG or PNG files of one size.
      scores: From 'image' and a float 'scale' of the working size, to those of `Task.scores`.
      decide: From such scores, perhaps averaged over views, to the outputs of `Task.decide`.
      features: Only for a frozen backbone: from 'image' and 'scale' to its 'features'. They are
        float16 values as float32, as TensorFlow Serving cannot write float16 in JSON.
      batch_scores, batch_features: Those without 'scale', as a server cannot batch a scalar.
      one_image: Only for a task that loops over images: `serving_default` for N = 1.

    Args:
      folder: Is replaced if it exists.
      model: The network and task to build.
      weights: By variable name. They become constants.
      dataset: The `dataset.*` settings that it was trained with.
      decoding: How its training images were read. The graph itself takes 8-bit RGB.
      for_fast_engine: Whether to add the copy of the network that other engines run.
    """
    task, domain = model.task, model.domain

    def predict(images: tf.Tensor) -> Tensors:
        size = tf.shape(images)[1:3]
        return model.decide(model.infer(within_limit(images, size)), size)

    with tf.Graph().as_default(), layers.as_constants(weights):
        image = tf.placeholder(tf.uint8, [None, None, None, 3], "image")
        scale = tf.placeholder_with_default(1.0, [], "scale")
        image_bytes = tf.placeholder(tf.string, [None], "image_bytes")
        decoded = tf.map_fn(
            lambda one: decode(one, decoding.upright), image_bytes, tf.uint8, back_prop=False
        )
        outputs = model.infer(within_limit(image, tf.shape(image)[1:3], scale), scale)
        scores = task.scores(outputs, tf.shape(image)[1:3])
        score_inputs = {
            name: tf.placeholder(value.dtype, value.shape, name) for name, value in scores.items()
        }
        signature = tf.saved_model.predict_signature_def
        signatures = {
            "serving_default": signature({"image": image}, predict(image)),
            "encoded": signature({"image_bytes": image_bytes}, predict(decoded)),
            "scores": signature({"image": image, "scale": scale}, scores),
            "batch_scores": signature({"image": image}, scores),
            "decide": signature(score_inputs, task.decide(score_inputs, domain)),
        }
        if network.ENCODED in outputs:
            features = {"features": tf.cast(outputs[network.ENCODED], tf.float32)}
            signatures["features"] = signature({"image": image, "scale": scale}, features)
            signatures["batch_features"] = signature({"image": image}, features)
        if task.LOOPS_OVER_IMAGES and not model.without_backbone:
            one_image = tf.placeholder(tf.uint8, [1, None, None, 3], ONE_IMAGE)
            signatures[ONE_IMAGE] = signature({"image": one_image}, predict(one_image))
        single_image = _add_single_image_graph(model) if for_fast_engine else None
        cache_key = None if model.without_backbone else feature_cache.cache_key(model, weights)
        with files.replacing(folder) as temporary, compat.cpu_session() as session:
            builder = tf.saved_model.Builder(str(temporary))
            builder.add_meta_graph_and_variables(
                session, [tf.saved_model.SERVING], signatures, strip_default_attrs=True
            )
            builder.save()
            metadata = Metadata(
                task.NAME,
                domain.classes,
                domain.working_size,
                dataset,
                cache_key,
                decoding.bands,
                decoding.value_range,
                single_image,
            )
            metadata.save(temporary)
            seal(temporary)


def _add_single_image_graph(model: Model) -> SingleImageGraph:
    def named(tensors: Tensors) -> Dict[str, str]:
        return {name: tf.identity(tensor, name).op.name for name, tensor in tensors.items()}

    with tf.name_scope("single_image"):
        image = tf.placeholder(tf.uint8, [1, None, None, 3], "image")
        scale = tf.placeholder(tf.float32, [], "scale")
        outputs = model.infer(image, scale)
        features, size = outputs.pop(network.ENCODED, None), tf.shape(image)[1:3]
        heads = {name: tf.identity(value, f"{name}_head") for name, value in outputs.items()}
        return SingleImageGraph(
            {"image": image.op.name, "scale": scale.op.name},
            None if features is None else features.op.name,
            named(model.task.scores(heads, size)),
            named(model.decide(heads, size)),
            {name: value.op.name for name, value in heads.items()},
        )


def read_meta_graph(folder: Path) -> tf.MetaGraphDef:
    """Returns an export's graph and signatures."""
    return compat.SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]


def read_signature(folder: Path, name: str) -> Tuple[Any, tf.GraphDef]:
    """Returns one SignatureDef of an export, and the part of the graph that it needs."""
    meta_graph = read_meta_graph(folder)
    signature = meta_graph.signature_def[name]
    output_ops = [output.name.partition(":")[0] for output in signature.outputs.values()]
    return signature, tf.graph_util.extract_sub_graph(meta_graph.graph_def, output_ops)


def import_scores(folder: Path, images: tf.Tensor) -> Tensors:
    """Runs an export within the current graph. Its weights are constants, so nothing trains them.

    Args:
      folder: The SavedModel.
      images: uint8 RGB [N, H, W, 3].

    Returns:
      The outputs of its `scores` signature, at a scale of 1.
    """
    signature, graph_def = read_signature(folder, "scores")
    inputs = {signature.inputs["image"].name: images, signature.inputs["scale"].name: tf.ones([])}
    names = {key: output.name for key, output in signature.outputs.items()}
    return dict(zip(names, tf.import_graph_def(graph_def, inputs, list(names.values()), "teacher")))


@dataclasses.dataclass(frozen=True)
class Seal(serialization.StoredRecord):
    """The SHA-256 of an export's graph and then its variables, which travels with them."""

    FORMAT = "export_digest"

    sha256: str


def seal(folder: Path) -> None:
    """Records the digest of a SavedModel that has just been written."""
    serialization.write(folder / SEAL_FILE, Seal(digest(folder, with_metadata=False)))


def check_seal(folder: Path) -> None:
    """Refuses an export that has changed since `seal`. Damaged weights may load without a word."""
    recorded = serialization.read_if_exists(folder / SEAL_FILE, Seal)
    if recorded and recorded.sha256 != digest(folder, with_metadata=False):
        raise errors.InputError(
            f"{folder} is damaged or half copied: it lacks the digest in its {SEAL_FILE}. Copy or "
            "export it again."
        )


def digest(folder: Path, with_metadata: bool = True) -> str:
    """Returns the SHA-256 of an export's graph, metadata and variables, or of what is there."""
    metadata = [folder / METADATA_FILE] if with_metadata else []
    paths = folder / GRAPH_FILE, *metadata, *sorted(folder.glob("variables/variables.*"))
    return files.digest_files(filter(Path.is_file, paths))
