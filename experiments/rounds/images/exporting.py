"""Copies a model to a folder of its own, once it predicts what its checkpoint does."""

import math
import re
import tempfile
from pathlib import Path
from typing import Callable, List, Optional

import gin
import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.base.compat import tf
from naive_student.base.output_folders import Files, OutputFolder, copy_of
from naive_student.estimators.inference import export, onnx_export, precisions
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.store import model_card, models, training_images
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import images, tiles

_IMAGE_COUNT = 3
_MIN_AGREEMENT = 0.999
_MAX_SIDE = 720
# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_FILES = models.MODEL_CARD, training_images.FILE, export.METADATA_FILE, export.GRAPH_FILE


def write(
    saved_model: Path,
    outputs: OutputFolder,
    with_onnx: bool,
    size_text: Optional[str],
    console: Console,
) -> None:
    """Does what `api.export` does. A folder that has an ONNX model keeps one, of the new model."""
    size = None if size_text is None else _parse_size(size_text)
    export.Metadata.load(saved_model)
    models.check_holds_no_other(outputs, export.METADATA_FILE)
    earlier_onnx = outputs.path / onnx_export.FILE
    if with_onnx:
        onnx_export.check(saved_model)
    elif earlier_onnx.exists() and export.digest(outputs.path) != export.digest(saved_model):
        outputs.check([onnx_export.FILE])
        with errors.prefixed(f"{earlier_onnx} is another model's, so delete it first"):
            onnx_export.check(saved_model)
        with_onnx, size = True, onnx_export.fixed_size(earlier_onnx)
    predictor = Runtime().load_model(saved_model, precisions.FP32)
    reference = Reference(saved_model, predictor, console, size)
    if reference.is_checkpoint:
        reference.compare("The SavedModel", predictor.predict)
    contents: Files = {
        name: copy_of(saved_model / name) if (saved_model / name).exists() else None
        for name in _FILES
    }
    run_and_round = models.run_of(saved_model)
    if run_and_round and not contents[models.MODEL_CARD]:
        contents[models.MODEL_CARD] = model_card.text(*run_and_round, data_terms=None)
    with tempfile.TemporaryDirectory() as scratch:
        if with_onnx:
            onnx_file = Path(scratch) / onnx_export.FILE
            onnx_export.write(saved_model, onnx_file, size)
            reference.compare("The ONNX model", onnx_export.load(onnx_file, Runtime().thread_count))
            contents = {onnx_export.FILE: copy_of(onnx_file), **contents}
        (outputs.path / "variables").mkdir(exist_ok=True)
        files.remove_partial_files(outputs.path, "**")
        outputs.write(contents)
    written = f"a SavedModel and {onnx_export.FILE}" if with_onnx else "a SavedModel"
    console.say(f"Wrote {written} to {outputs.path}. Its classes are in {export.METADATA_FILE}.")
    if earlier_onnx.exists() and not with_onnx:
        console.say(f"{earlier_onnx} is of the same model, and stays.")


def _parse_size(text: str) -> spec.Size:
    sides = re.fullmatch(r"([1-9][0-9]{0,4})[xX×]([1-9][0-9]{0,4})", text.strip())
    if not sides or int(sides[1]) * int(sides[2]) > tiles.MAX_PIXELS:
        raise errors.InputError(
            f"--size cannot be '{text}'. Give the height and the width, such as 360x480, "
            f"with up to {tiles.MAX_PIXELS:,} pixels in all."
        )
    return int(sides[1]), int(sides[2])


class Reference:
    """The labels that an export should give on a few images.

    Attributes:
      is_checkpoint: Whether they are the checkpoint's. Without its run, they are the SavedModel's.
    """

    def __init__(
        self,
        saved_model: Path,
        predictor: Predictor,
        console: Console,
        size: Optional[spec.Size] = None,
    ) -> None:
        """Resizes the images to `size`, for a model that takes no other."""
        self._console, self._classes = console, predictor.metadata.classes
        run_and_round = models.run_of(saved_model)
        real_images = _validation_images(*run_and_round) if run_and_round else []
        self._images = real_images or _generated_images()
        if size:
            self._images = [images.resize(image, size) for image in self._images]
        self._image_kind = "validation" if real_images else "generated"
        self.is_checkpoint = False
        try:
            if run_and_round is None:
                raise errors.InputError("--model is not a run.")
            self._labels = _labels_from_checkpoint(*run_and_round, self._images)
            self.is_checkpoint = True
        except (errors.InputError, checkpoints.DamagedCheckpoint) as error:
            console.say(f"Note: There is no checkpoint to compare with: {error}")
            self._labels = [predictor.predict(image)["labels"] for image in self._images]

    def compare(self, model_name: str, predict: Callable[[np.ndarray], Prediction]) -> None:
        """Prints how well a model agrees, and raises RunError if that is not well enough."""
        actual = np.concatenate([np.ravel(predict(image)["labels"]) for image in self._images])
        expected = np.concatenate([np.ravel(labels) for labels in self._labels])
        agreement = np.mean(actual == expected)
        changed = precisions.changed_classes(expected, actual, self._classes)
        statement = (
            f"{model_name} agrees with the {'checkpoint' if self.is_checkpoint else 'SavedModel'} "
            f"on {agreement:.3%} of the labels of {len(self._images)} {self._image_kind} images"
        )
        fault = f"which is under {_MIN_AGREEMENT:.1%}"
        if agreement >= _MIN_AGREEMENT:
            fault = f"but not on {errors.short_list(changed)}"
        if agreement < _MIN_AGREEMENT or changed:
            raise errors.RunError(
                f"{statement}, {fault}, so nothing is written. If the "
                "network is your own, look for an op that behaves differently outside training."
            )
        self._console.say(f"{statement}.")


def _validation_images(run: RunDir, round_name: str) -> List[np.ndarray]:
    """If the data has moved, the examples that were kept for the report stand in."""
    data = serialization.read(run.data, records.Data)
    paths = [Path(record.image) for record in data.scored if Path(record.image).exists()]
    paths = paths or sorted(run.round(round_name).eval_artifacts.glob("same*_input.jpg"))
    stride = math.ceil(len(paths) / _IMAGE_COUNT) or 1
    loaded = (images.read(path, data.decoding) for path in paths[::stride])
    return [images.resize(image, images.working_shape(image.shape, _MAX_SIDE)) for image in loaded]


def _generated_images() -> List[np.ndarray]:
    blobs = np.random.RandomState(0).randint(0, 256, (_IMAGE_COUNT, 6, 8, 3), np.uint8)
    return [images.resize(small, (181, 243)) for small in blobs]


def _labels_from_checkpoint(
    run: RunDir, round_name: str, samples: List[np.ndarray]
) -> List[np.ndarray]:
    plan, data = models.stored_plan(run, round_name)
    model, prefix = plan.model(data), run.round(round_name).weights
    checkpoints.check_path(prefix, "--model")
    checkpoints.read(prefix)
    with tf.Graph().as_default(), gin.config_scope(plan.scope):
        image = tf.placeholder(tf.uint8, [1, None, None, 3])
        scores = model.task.scores(model.infer(image), tf.shape(image)[1:3])
        labels = model.task.decide(scores, model.domain)["labels"]
        with tf.Session(config=plan.runtime.session_config()) as session:
            tf.train.Saver().restore(session, str(prefix))
            return [session.run(labels, {image: sample[None]})[0] for sample in samples]
