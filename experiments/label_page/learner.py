"""Keeps the live model in step with the folder's labels, and finds the frame to look at next."""

import contextlib
import json
import tempfile
import threading
import time
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import cachetools
import numpy as np

from naive_student.base import files
from naive_student.estimators import strokes
from naive_student.estimators.inference.feature_cache import FeatureCache
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.metrics import semantic_metrics
from naive_student.experiments.console import Reporter
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.label_page.footage import Footage
from naive_student.experiments.prediction import candidates, cover, motion, suggestions
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import painted
from naive_student.input_fns.media import images, tiles
from naive_student.input_fns.preparation import unlabeled

_VIEWS_KEPT = 8
_VIEW_PIXELS_KEPT = 1_600_000  # A view takes about 130 bytes a pixel.
_QUIET_SECONDS = 1.0  # Work that can wait does so for this long after each guess.
_PICKS = 12


class Trained(NamedTuple):
    """A model whose answers the strokes correct, and the folder's id for each of its classes."""

    name: str
    predictor: Predictor
    class_ids: Sequence[int]

    def prior(self, image: np.ndarray, size: Sequence[int]) -> strokes.Prior:
        """Returns its answer for uint8 RGB [H, W, 3], at a smaller size."""
        image = images.resize(image, tiles.input_shape(image.shape, min(image.shape[:2])))
        probabilities, _ = self.predictor.probabilities_and_features(image)
        return strokes.Prior(
            self.class_ids, images.resize_labels(probabilities, (size[0], size[1]))
        )


class Learner:
    """The live model. Any thread may ask it for a guess.

    Attributes:
      side: The working size.
      trained: Any trained model.
      accuracies: For each frame that had a guess before its first edit, in order: that guess's mIoU
        against the frame as it has been left.
    """

    def __init__(self, folder: Folder, footage: Footage, side: int, reporter: Reporter) -> None:
        self.side, self._folder, self._footage, self._reporter = side, folder, footage, reporter
        self.trained: Optional[Trained] = None
        self._features: Optional[FeatureCache] = None
        self._views: cachetools.LRUCache = cachetools.LRUCache(_VIEW_PIXELS_KEPT, _cost)
        # Each frame's samples, after the version of its labels that they were taken from.
        self._samples: Dict[str, Tuple[str, strokes.Samples]] = {}
        self._fitted: Tuple[object, Optional[strokes.StrokeModel]] = (None, None)
        self._lock, self._view_lock, self._last_guess_at = threading.RLock(), threading.RLock(), 0.0
        self._accuracy_file = folder.history / "first_guesses.json"
        self.accuracies: Dict[str, float] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            self.accuracies = json.loads(self._accuracy_file.read_text())

    def use(self, trained: Trained) -> None:
        """Has the strokes correct that model from now on."""
        with self._lock, self._view_lock:
            self.trained, self._samples = trained, {}
            self._views.clear()

    def stamp(self) -> str:
        """Returns what changes whenever the guesses may."""
        versions = [(name, version) for name, (version, _) in list(self._samples.items())]
        return files.digest_of(sorted(versions), self._class_ids(), id(self.trained))[:16]

    def view_of(self, image: np.ndarray) -> strokes.View:
        """Takes uint8 RGB [H, W, 3] at the working size."""
        with self._view_lock:
            self._features = self._features or candidates.features_of_quick(
                image, self.side, self._reporter, is_sparse=True
            )
            half = [max(side // 2, 1) for side in image.shape[:2]]
            prior = self.trained.prior(image, half) if self.trained else None
            return strokes.View(image, self._features(image), prior)

    def view(self, name: str) -> strokes.View:
        """Returns a frame's, which is kept for a while."""
        view = self._views.get(name)
        if view is None:
            with self._view_lock:
                view = self._views.get(name) or self.view_of(
                    self._footage.working_image(name, self.side)
                )
                self._views[name] = view
        return view

    def unlearned(self) -> List[str]:
        """Lists the frames whose labels the model has yet to take in. It never sees val or test."""
        return [
            name
            for name, saved in list(self._folder.saved.items())
            if saved.split == "train"
            and (name in self._samples or self._folder.mask(name).exists())
            and self._samples.get(name, [None])[0] != self._folder.version(name)
        ]

    def learn(self, name: str) -> None:
        """Takes in a frame's labels as they are on disk. Its accepted guesses teach nothing new."""
        view = self.view(name)
        with self._lock:
            version = self._folder.version(name)
            if (view.prior is None) != (self.trained is None) or self._views.get(name) is not view:
                return  # A trained model has come meanwhile.
            drawn = self._folder.read(name, self._footage.record(name).size).drawn()
            self._samples[name] = version, view.samples(painted.shrink(drawn, view.size))
            quota = strokes.samples_per_image(len(self._samples))
            for other, (stamp, samples) in self._samples.items():
                if len(samples.class_ids) > quota:
                    self._samples[other] = stamp, samples.at_most(quota)

    def model(self) -> strokes.StrokeModel:
        """Returns the solution for all that has been taken in."""
        with self._lock:
            stamp, model = self._fitted
            if model is None or stamp != self.stamp():
                samples = [self._samples[name][1] for name in sorted(self._samples)]
                stamp, prior_ids = self.stamp(), self.trained.class_ids if self.trained else ()
                model = strokes.StrokeModel(samples, self._class_ids(), prior_ids)
                self._fitted = stamp, model
            return model

    def model_of_strokes(self) -> strokes.StrokeModel:
        """Returns the solution without any trained model, which is too slow for all candidates."""
        if self.trained is None:
            return self.model()
        samples = [each._replace(prior=None) for _, each in list(self._samples.values())]
        return strokes.StrokeModel(samples, self._class_ids())

    def guess(self, name: str) -> Tuple[str, Optional[strokes.Guess]]:
        """Returns the `stamp`, and a frame's guess if there are two classes to tell apart."""
        self._last_guess_at = time.monotonic()
        view = self.view(name)
        # Frames whose views are not at hand take seconds each, and are learned in the background.
        for other in self.unlearned():
            if other in self._views:
                self.learn(other)
        with self._lock:
            model, stamp = self.model(), self.stamp()
        guess = model.guess(view) if len(model.class_ids) > 1 else None
        if guess is not None:
            self._note_accuracy(name, guess.labels)
        self._last_guess_at = time.monotonic()
        return stamp, guess

    def wait_until_quiet(self) -> None:
        """Returns once the user has paused, so that other work does not slow the guesses."""
        while time.monotonic() < self._last_guess_at + _QUIET_SECONDS:
            time.sleep(0.1)

    def _class_ids(self) -> List[int]:
        return [index for index, one in self._folder.classes().items() if one]

    def _note_accuracy(self, name: str, guess: np.ndarray) -> None:
        first_guess = self._folder.history / "first_guesses" / f"{name}.png"
        if not self._folder.mask(name).exists():
            images.write(first_guess, guess, "PNG", compress_level=1)
        elif first_guess.exists():
            labels = self._folder.read(name, self._footage.record(name).size).labels
            labels = images.resize_labels(labels, guess.shape)
            left = np.where(np.isin(np.arange(256), self._class_ids())[labels], labels, guess)
            first = images.resize_labels(images.read_labels(first_guess), guess.shape)
            count = int(max(left.max(), first.max())) + 1
            confusion = semantic_metrics.confusion(first[::2, ::2], left[::2, ::2], count)
            miou = semantic_metrics.from_confusion(confusion, list(map(str, range(count))))["miou"]
            self.accuracies = {**self.accuracies, name: round(miou, 3)}
            files.write_text(self._accuracy_file, json.dumps(self.accuracies), durable=False)


def _cost(view: strokes.View) -> int:
    pixels = view.size[0] * view.size[1]
    return int(np.clip(pixels, _VIEW_PIXELS_KEPT // _VIEWS_KEPT, _VIEW_PIXELS_KEPT))


class Guide:
    """Chooses frames as `suggest` does, from its features, by the live model's doubt.

    Attributes:
      picks: The frames most worth a look, each as its name and the reason.
    """

    def __init__(
        self, folder: Folder, footage: Footage, learner: Learner, reporter: Reporter
    ) -> None:
        self._folder, self._footage = folder, footage
        self._learner, self._reporter = learner, reporter
        self.picks: List[Tuple[str, str]] = []
        self._found: List[candidates.Candidate] = []
        self._survey = motion.Survey([], [], [])
        self._features: Optional[FeatureCache] = None
        # By position among the candidates: its name, and its features, which stay on disk.
        self._scanned: Dict[int, Tuple[str, np.ndarray]] = {}

    def read(self, selection: unlabeled.Selection, findings: Findings) -> List[int]:
        """Decodes the candidates, and returns their positions in an order that spreads evenly."""
        labeled = candidates.KnownLabels([], [], (), self._footage.decoding)
        self._found, _ = candidates.read(selection, labeled, candidates.SIDE, findings)
        self._survey = candidates.survey(self._found, self._footage.decoding)
        return sorted(
            np.flatnonzero(~self._survey.is_blank).tolist(), key=lambda at: f"{at:020b}"[::-1]
        )

    def scan(self, position: int) -> None:
        """Computes a candidate's features."""
        candidate = self._found[position]
        places = {
            (place.source, place.number): name for name, place in self._footage.places.items()
        }
        name = places.get((candidate.source, candidate.number))
        if name:
            image = candidate.read(self._footage.decoding)
            self._features = self._features or candidates.features_of_quick(
                image, candidates.SIDE, self._reporter
            )
            self._features(image)
            self._scanned[position] = name, self._features(image)  # Now mapped from the cache.

    def choose(self) -> None:
        """Renews `picks`."""
        positions, model = sorted(self._scanned), self._learner.model_of_strokes()
        if not positions:
            return
        names = [self._scanned[position][0] for position in positions]
        is_painted = set(self._folder.painted_names())
        taken = [index for index, name in enumerate(names) if name in is_painted]
        has_model = len(model.class_ids) > 1

        def patches() -> Iterator[cover.Patches]:
            for position in positions:
                self._learner.wait_until_quiet()
                features = self._scanned[position][1]
                grid, count = features.shape[:2], features.shape[0] * features.shape[1]
                probabilities = np.zeros((count, 0))
                if has_model:
                    probabilities = model.coarse_probabilities(strokes.tokens_of(features))
                weights = candidates.patch_weights(self._survey.weights[position], grid)
                yield cover.Patches(
                    np.reshape(features, (count, -1)),
                    probabilities.reshape(count, probabilities.shape[-1]),
                    weights,
                )

        with tempfile.TemporaryFile() as stream:
            picks = (cover.of_doubt if has_model else cover.of_variety)(
                cover.PatchFile(stream, patches()),
                len(positions),
                _PICKS,
                lambda index: self._survey.novelty(positions[index])[positions],
                taken,
            )
        doubt = candidates.Doubt(0, "") if has_model else None
        self.picks = [
            (names[pick.position], suggestions.reason(pick, doubt, is_first=not (rank or taken)))
            for rank, pick in enumerate(picks)
        ]
