"""Exports a round and its fold models, and copies an export once it matches its checkpoint."""

import dataclasses
import functools
import math
import re
import tempfile
from pathlib import Path
from typing import Callable, List, Optional, Sequence

import gin
import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.base.compat import tf
from naive_student.base.output_folders import Files, OutputFolder, copy_of
from naive_student.estimators.inference import export, onnx_export, precisions
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.planning import planner
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.store import model_card, models, training_images
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import ExportResult
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import cache, images, tiles
from naive_student.input_fns.options import DatasetOptions

_PIXELS_TO_CHECK = 1000  # Of each class, if one image has as many.

_IMAGE_COUNT = 3
_MIN_AGREEMENT = 0.999
_MAX_SIDE = 720
# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_FILES = (
    models.MODEL_CARD,
    training_images.FILE,
    export.METADATA_FILE,
    export.SEAL_FILE,
    export.GRAPH_FILE,
)


def write_round(context: Context, data: records.Data, summary: ModelSummary) -> ExportResult:
    """Exports the round's best weights, and checks the fast engine."""
    plan, folder, model = context.plan, context.folder, context.plan.model(data)
    weights, options = checkpoints.read(folder.weights), dataclasses.asdict(DatasetOptions())
    is_fast = plan.runtime.suits_fast_engine(model, summary)
    export.write(folder.saved_model, model, weights, options, data.decoding, is_fast)
    training_images.write(folder.saved_model, data)
    if is_fast:
        checked = covering_all_classes(data.train)
        precisions.check(
            folder.saved_model,
            [cache.read_image(Path(record.image), data.decoding) for record in checked],
            plan.runtime.session_config(),
            context.reporter.safe_point,
        )
    return ExportResult(export.digest(folder.saved_model))


def write_fold_models(context: Context, data: records.Data) -> None:
    """Exports those of a round that has its own export."""
    plan, folder = context.plan, context.folder
    if not folder.fold_model_digests():
        return
    weights, of_round = checkpoints.read(folder.weights), export.Metadata.load(folder.saved_model)
    # A method may run its teacher inside the graph, where there are no cached features.
    needs_backbone = any(other.round.method for other in planner.plans())
    for fold in range(len(folder.fold_model_digests())):
        context.reporter.safe_point()
        fold_model = folder.fold_model(fold)
        model = plan.model(data.of_fold(fold))
        export.write(
            fold_model.saved_model,
            model if needs_backbone else model.head_only(),
            {**weights, **checkpoints.read(fold_model.weights)},
            of_round.dataset,
            data.decoding,
            for_fast_engine=of_round.single_image is not None,
        )
        # It runs as its round does, so that the two share the cached features.
        dataclasses.replace(
            export.Metadata.load(fold_model.saved_model),
            features=of_round.features,
            precisions=of_round.precisions,
        ).save(fold_model.saved_model)


def covering_all_classes(labeled: Sequence[records.Record]) -> List[records.Record]:
    """Chooses few images that together show enough of every class, the rarest first."""
    pixels = np.array([record.pixels for record in labeled])
    enough = np.minimum(pixels.max(axis=0), _PIXELS_TO_CHECK)
    chosen: List[int] = []
    for class_id in np.argsort(pixels.sum(axis=0), kind="stable"):
        if pixels[chosen, class_id].sum() < enough[class_id]:
            chosen.append(int(pixels[:, class_id].argmax()))
    return [labeled[index] for index in chosen]


def load_round(context: Context, folder: RoundDir) -> Predictor:
    """Loads a round's export, or a fold model's, which borrows its round's frozen backbone."""
    is_announced = context.role.is_chief and folder is context.folder
    say = context.reporter.say if is_announced else lambda text: None
    predictor = context.plan.runtime.load_model(folder.saved_model, say=say)
    if folder.of_round is not folder:
        predictor.backbone_owner = functools.lru_cache(1)(
            lambda: load_round(context, folder.of_round)
        )
    return predictor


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
    compare = _comparison(saved_model, predictor, size, console)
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
            compare("The ONNX model", onnx_export.load(onnx_file, Runtime().thread_count))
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


def _comparison(
    saved_model: Path, predictor: Predictor, size: Optional[spec.Size], console: Console
) -> Callable[[str, Callable[[np.ndarray], Prediction]], None]:
    """Checks a SavedModel against its checkpoint, and returns that check for a converted model.

    The check takes a model's name and its `predict`. It prints how well the labels agree, and
    raises RunError if that is not well enough. Without a run, the SavedModel is the reference.
    `size` is that of the images, for a model that takes no other.
    """
    run_and_round = models.run_of(saved_model)
    real_images = _validation_images(*run_and_round) if run_and_round else []
    samples = real_images or _generated_images()
    samples = [images.resize(image, size) for image in samples] if size else samples

    def compare(model_name: str, predict: Callable[[np.ndarray], Prediction]) -> None:
        actual = np.concatenate([np.ravel(predict(image)["labels"]) for image in samples])
        expected = np.concatenate([np.ravel(one) for one in labels])
        agreement = np.mean(actual == expected)
        changed = precisions.changed_classes(expected, actual, predictor.metadata.classes)
        statement = (
            f"{model_name} agrees with the {reference} on {agreement:.3%} of the labels of "
            f"{len(samples)} {'validation' if real_images else 'generated'} images"
        )
        fault = f"which is under {_MIN_AGREEMENT:.1%}"
        if agreement >= _MIN_AGREEMENT:
            fault = f"but not on {errors.short_list(changed)}"
        if agreement < _MIN_AGREEMENT or changed:
            raise errors.RunError(
                f"{statement}, {fault}, so nothing is written. If the "
                "network is your own, look for an op that behaves differently outside training."
            )
        console.say(f"{statement}.")

    try:
        if run_and_round is None:
            raise errors.InputError("--model is not a run.")
        reference, labels = "checkpoint", _labels_from_checkpoint(*run_and_round, samples)
    except (errors.InputError, checkpoints.DamagedCheckpoint) as error:
        console.say(f"Note: There is no checkpoint to compare with: {error}")
        reference, labels = "SavedModel", [predictor.predict(image)["labels"] for image in samples]
    else:
        compare("The SavedModel", predictor.predict)
    return compare


def _validation_images(run: RunDir, round_name: str) -> List[np.ndarray]:
    """If the data has moved, the examples that were kept for the report stand in."""
    data = serialization.read(run.data, records.Data)
    paths = [
        Path(record.image) for record in data.scored or data.train if Path(record.image).exists()
    ]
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
        labels = model.decide(model.infer(image), tf.shape(image)[1:3])["labels"]
        with tf.Session(config=plan.runtime.session_config()) as session:
            tf.train.Saver().restore(session, str(prefix))
            return [session.run(labels, {image: sample[None]})[0] for sample in samples]
