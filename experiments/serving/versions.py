"""Holds the model that the server runs, and swaps in a newer export once that has warmed up."""

import contextlib
import functools
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.estimators.custom.exports import SignatureModel
from naive_student.estimators.inference import export
from naive_student.estimators.inference.loaded_model import LoadedModel
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console
from naive_student.experiments.rounds import kinds
from naive_student.experiments.serving import rest
from naive_student.experiments.store import model_card, models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns.labels import segments


class Model(NamedTuple):
    """A model that is ready to serve.

    Attributes:
      signatures: Its SignatureDefs, by name.
      run: Runs one of them.
      page: The template of its page.
      page_values: That template's.
      offer: Says in the terminal what the page is for.
      predictor: For :mask, :overlay and :preview, if it takes a photo.
    """

    signatures: Mapping[str, Any]
    run: rest.Run
    page: str
    page_values: Mapping[str, Any]
    offer: str
    predictor: Optional[Predictor] = None


def _of_images(model: LoadedModel, folder: Path) -> Model:
    predictor, metadata = model.predictor, model.predictor.metadata
    # Warm up: an engine prepares the graph on the first call for each set of outputs.
    for labels_only in (False, True):
        predictor.predict(np.zeros((32, 32, 3), np.uint8), labels_only)
    values = {
        "metadata": metadata,
        "card": model_card.summary(folder, metadata.task),
        "has_mask": predictor.output_type.HAS_MASK,
        "clear_class": segments.clear_class(metadata.classes),
    }
    run = functools.partial(rest.run_on_images, predictor)
    return Model(predictor.engine.signatures, run, "page.html", values, "Drop a photo", predictor)


def _of_signatures(model: SignatureModel, folder: Path) -> Model:
    run = functools.partial(rest.run_any_signature, model)
    values = {"signatures": rest.signature_tables(model)}
    return Model(model.signatures, run, "signatures.html", values, "Its signatures are listed")


# For what `Workload.load` returns.
_BY_TYPE: Dict[type, Callable[[Any, Path], Model]] = {
    LoadedModel: _of_images,
    SignatureModel: _of_signatures,
}


class Version(NamedTuple):
    """A loaded export. Its number is its folder's name, or 1 if that is not a number."""

    number: int
    model: Model


class Versions:
    """Watches what --model and --round name for a higher version or a changed export.

    A request keeps the version that it began with, which is freed after the last such request.

    Attributes:
      current: The newest version that has loaded.
      folder_name: The last part of --model that is no version number.
    """

    def __init__(self, choice: models.Choice, console: Console) -> None:
        model, round_name, self._precision = choice
        self._console = console
        names = (part for part in reversed(model.resolve().parts) if not part.isdecimal())
        self.folder_name = next(names)
        self._watched = models.locate(model, round_name)
        if round_name is None:
            # Watch a run's folder of numbered versions, if it has one, or else --model itself.
            export_dir = RunDir(model).export
            has_versions = any(export_dir.glob(f"*/{export.GRAPH_FILE}"))
            self._watched = export_dir if has_versions else model
            if not self._newest_export():
                self._watched = models.locate(model, None)
        self._last_tried = self._newest_export()
        self.current = self._load(models.locate(self._watched, None))

    def _newest_export(self) -> Optional[Tuple[Path, List[Tuple[int, int]]]]:
        """Returns its folder and its files' (mtime in ns, size), or None if it is incomplete."""
        with contextlib.suppress(errors.InputError, OSError):
            folder = models.locate(self._watched, None)
            others = [*folder.glob("variables/*"), *folder.glob(export.METADATA_FILE)]
            stats = [path.stat() for path in (folder / export.GRAPH_FILE, *sorted(others))]
            return folder, [(stat.st_mtime_ns, stat.st_size) for stat in stats]
        return None

    def refresh(self) -> None:
        """Loads the newest export if it has changed since the last call.

        A half-copied or damaged one is reported, and tried again when its files change.
        """
        newest = self._newest_export()
        if newest is None or newest == self._last_tried:
            return
        self._last_tried = newest
        folder, _ = newest
        try:
            self.current = self._load(folder)
            self._console.say(f"Now serving version {self.current.number}, from {folder}.")
        except Exception as error:  # No fault of one export may end the watch for the next.
            self._console.warn(f"Still serving version {self.current.number}. {error}")

    def _load(self, folder: Path) -> Version:
        number = int(folder.name) if folder.name.isdecimal() else 1
        loaded = kinds.of_model(folder).load(folder, self._precision, self._console)
        return Version(number, _BY_TYPE[type(loaded)](loaded, folder))
