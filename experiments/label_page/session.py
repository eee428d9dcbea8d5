"""One `label` command: its folder, its models, and the work that goes on behind the painting."""

import contextlib
import logging
import statistics
import threading
import time
from pathlib import Path
from typing import Iterator, List, Optional, Sequence

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.estimators.inference import export
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, Reporter
from naive_student.experiments.label_page import footage
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.label_page.learner import Guide, Learner, Trained
from naive_student.experiments.label_page.training import Training
from naive_student.experiments.planning import config, runtime
from naive_student.experiments.store import models
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists
from naive_student.input_fns.media import video_streams
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare

_FRAMES = "unlabeled.max_frames = 240"  # Few enough to choose among in seconds.
_BACKGROUND = spec.BACKGROUND._replace(color=spec.default_color(0))  # Grey strokes would not show.
_FRAMES_FOR_SIDE = 9
_POLL_SECONDS = 0.25
_PROBLEM_SECONDS = 60.0  # For which the page shows a failure that does not come again.


class Session(Reporter):
    """Holds what the requests share, and hears of the background's progress.

    Attributes:
      folder: The labels. Hold `lock` to change them.
      footage: The frames.
      learner: The live model.
      guide: Offers the next frame.
      training: The latest `train`.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        folder: Folder,
        data_dirs: Sequence[Path],
        model: Optional[models.Choice],
        bindings: Sequence[str],
        console: Console,
    ) -> None:
        """Checks the inputs, and brings earlier labels into `folder`, which must be open."""
        runtime.share_freed_memory()
        self.folder, self.lock, self._console = folder, threading.Lock(), console
        self._activity: Optional[JsonObject] = None
        self._problem, self._problem_until = "", 0.0
        bindings = [*(_decoding_of(model) if model else []), *bindings]
        for warning in config.load(["quick.gin"], [_FRAMES, *bindings]).warnings:
            console.warn(warning)
        options, findings = DatasetOptions(), Findings(console.progress)
        predictor = self._load(model) if model else None
        decoding = Decoding(options.upright, options.bands, options.value_range)
        try:
            if data_dirs:
                decoding = footage.bring_in(data_dirs, folder, findings)
        finally:
            console.show(findings)
        self.footage = footage.Footage(sources, folder, decoding)
        video_streams.single_blas_thread()  # ffmpeg is started while a guess is computed.
        if not folder.classes():
            folder.ids_for(predictor.metadata.classes if predictor else [_BACKGROUND])
        self.learner = Learner(folder, self.footage, self._working_size(options), self)
        self.guide = Guide(folder, self.footage, self.learner, self)
        self.training = Training(folder, sources, bindings)
        self._given_run = self.training.run if model else None
        self._model_seen: object = None
        if model and predictor:
            self._use(str(model.path), predictor)

    def say(self, text: str) -> None:
        self._console.say(text)

    def progress(self, activity: str, done: int, total: int) -> None:
        self._activity = {"text": activity, "done": done, "total": total}

    def state(self) -> JsonObject:
        """Describes all but the pixels, for the page."""
        folder, trained = self.folder, self.learner.trained
        painted = folder.painted_names()
        return {
            "classes": [
                {"id": index, "name": one.name, "color": class_lists.hex_color(one.color)}
                for index, one in folder.classes().items()
                if one
            ],
            "frames": self.footage.names(),
            "painted": {name: folder.version(name) for name in painted},
            "held_out": [name for name in painted if folder.saved[name].split != "train"],
            "picks": self.guide.picks,
            "model": self.learner.stamp(),
            "trained": trained and trained.name,
            "accuracies": [
                value for name, value in self.learner.accuracies.items() if name in painted
            ],
            "activity": self._activity,
            "problem": self._problem if time.monotonic() < self._problem_until else None,
            "training": self.training.state(),
            "commands": self.training.commands(),
        }

    def work(self) -> None:
        """Does all that the painting need not wait for, and never returns."""
        selection, to_scan, findings = None, [], Findings(self.progress)
        with self._reporting():
            self.progress("Listing the frames", 0, 0)
            selection = self.footage.list_all(findings)
            self.progress("Loading the network", 0, 0)
            self.learner.view(self.footage.names()[0])
        with self._reporting():
            self._catch_up()
        with self._reporting():
            to_scan = self.guide.read(selection, findings) if selection else []
        self._console.show(findings)
        scanned, chosen_at, chosen_for = 0, 0, None
        while True:
            with self._reporting():
                self._catch_up()
                self.learner.wait_until_quiet()
                is_whole = scanned == len(to_scan)
                # While frames are scanned, the choice is renewed as often as their number doubles.
                has_more = scanned > chosen_at and (is_whole or scanned >= 2 * chosen_at + 8)
                wanted = self.learner.stamp(), self.folder.painted_names()
                if self.training.is_running:
                    self._activity = None
                elif has_more or (chosen_at and chosen_for != wanted):
                    chosen_at, chosen_for = scanned, wanted
                    self.progress("Choosing the next frame", 0, 0)
                    self.guide.choose()
                    for name, _ in self.guide.picks[:1]:
                        self.learner.view(name)
                elif not is_whole:
                    scanned += 1
                    self.progress("Looking at the frames", scanned, len(to_scan))
                    self.guide.scan(to_scan[scanned - 1])
                    runtime.release_freed_memory()
                    continue
                else:
                    self._activity = None
            runtime.release_freed_memory()
            time.sleep(_POLL_SECONDS)

    def _catch_up(self) -> None:
        """Takes in a newly trained model, and the labels that the live one lacks."""
        run = self.training.run
        if run and run is not self._given_run and run.results.exists():
            exported = run.path, run.read_results().exported_round
            if exported != self._model_seen:
                self._model_seen = exported
                self.progress("Loading the trained model", 0, 0)
                self._use(f"{run.path.name}, {exported[1]}", self._load(models.Choice(*exported)))
                self.folder.note_run(run.path)
        names = self.learner.unlearned()
        for done, name in enumerate(names):
            if len(names) > 1:
                self.progress("Learning from the labels", done, len(names))
            self.learner.wait_until_quiet()
            self.learner.learn(name)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Shows a failure on the page and in the terminal. Painting and saving go on."""
        try:
            yield
        except Exception as error:
            text = error.text if isinstance(error, errors.Error) else repr(error)
            if text != self._problem:
                self._console.warn(text)
                if not isinstance(error, (errors.Error, OSError)):
                    logging.exception("The label page's background work failed")
            self._problem, self._problem_until = text, time.monotonic() + _PROBLEM_SECONDS

    def _load(self, model: models.Choice) -> Predictor:
        predictor = models.load(model.saved_model(), model.precision, self._console)
        if not predictor.output_type.HAS_MASK:
            raise errors.InputError(
                f"--model: {model.path} names one class an image. Give a model that draws masks."
            )
        return predictor

    def _use(self, name: str, predictor: Predictor) -> None:
        ids = self.folder.ids_for(predictor.metadata.classes, adds=False)
        self.learner.use(
            Trained(name, predictor, [spec.VOID if one is None else one for one in ids])
        )

    def _working_size(self, options: DatasetOptions) -> int:
        """Returns the one that `train` is likely to choose."""
        names = (self.folder.painted_names() or self.footage.names())[:_FRAMES_FOR_SIDE]
        side = statistics.median_low(min(self.footage.record(name).size) for name in names)
        limit = options.working_size if isinstance(options.working_size, int) else None
        return limit or min(side, prepare.LARGEST_AUTO_SIZE)


def _decoding_of(model: models.Choice) -> List[str]:
    """Returns the bindings under which images are read as that model's were."""
    metadata = export.Metadata.load(model.saved_model())
    values = {"bands": metadata.bands, "value_range": metadata.value_range}
    return [f"dataset.{name} = {list(value)}" for name, value in values.items() if value]
