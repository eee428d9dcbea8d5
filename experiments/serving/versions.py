"""Holds the model that the server runs, and swaps in a newer export once that has warmed up."""

import contextlib
import functools
from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Tuple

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


def _of_signatures(model: SignatureModel) -> Model:
    run = functools.partial(rest.run_any_signature, model)
    values = {"signatures": rest.signature_tables(model)}
    return Model(model.signatures, run, "signatures.html", values, "Its signatures are listed")


class Version(NamedTuple):
    """A loaded export. Its number is its folder's name, or 1 if that is not a number."""

    number: int
    model: Model


class Versions:
    """Watches what --model and --round name, and holds the newest version that is sound.

    A request keeps the version that it began with, which is freed after the last such request.

    Attributes:
      current: That version.
      skipped: Why each newer one is not served.
      folder_name: The last part of --model that is no version number.
    """

    def __init__(self, choice: models.Choice, console: Console) -> None:
        model, round_name, self._precision = choice
        self._console = console
        names = (part for part in reversed(model.resolve().parts) if not part.isdecimal())
        self.folder_name = next(names)
        # Watch a folder of numbered versions, if there is one, or else the one export.
        places = [] if round_name else [RunDir(model).export, model]
        found = next(filter(models.versions_in, places), None)
        self._watched = found or models.locate(model, round_name)
        self._tried: Dict[Path, Tuple[object, Optional[str]]] = {}  # The files' stamp, any failure.
        self._served: Optional[Path] = None
        self.skipped: List[str] = []
        self.refresh()

    def refresh(self) -> None:
        """Goes down from the highest version, until one loads or is the one that is being served.

        One that has failed is tried again when its files change.

        Raises:
          InputError: If none is sound, and none is being served.
        """
        folders, failures = models.versions_in(self._watched) or [self._watched], []
        for folder in folders:
            stamp = _stamp(folder)
            old_stamp, failure = self._tried.get(folder, (None, None))
            if stamp != old_stamp or not (failure or folder == self._served):
                failure = self._try(folder)
                self._tried[folder] = stamp, failure
            failures += [failure] if failure else []
            if folder == self._served:
                break
        if self._served is None:
            raise errors.InputError("\n".join(failures))
        for failure in (one for one in failures if one not in self.skipped):
            self._console.warn(f"{failure} Serving version {self.current.number}.")
        self.skipped = failures

    def _try(self, folder: Path) -> Optional[str]:
        """Serves an export, or returns why not."""
        number = int(folder.name) if folder.name.isdecimal() else 1
        try:
            if not (folder / export.GRAPH_FILE).exists():
                raise errors.InputError(f"{folder} has no {export.GRAPH_FILE}. Copy it whole.")
            loaded = kinds.of_model(folder).load(folder, self._precision, self._console)
            if isinstance(loaded, LoadedModel):
                self.current = Version(number, _of_images(loaded, folder))
            else:
                self.current = Version(number, _of_signatures(loaded))
        except Exception as error:  # No fault of one export may end the watch for the next.
            return f"Version {number} is skipped: {error}"
        if self._served:
            self._console.say(f"Now serving version {number}, from {folder}.")
        self._served = folder
        return None


def _stamp(folder: Path) -> object:
    """Returns what changes when any of its files does."""
    with contextlib.suppress(OSError):  # One may vanish while it is listed.
        statuses = ((path, path.stat()) for path in sorted(folder.rglob("*")) if path.is_file())
        return [(path, status.st_mtime_ns, status.st_size) for path, status in statuses]
    return ()
