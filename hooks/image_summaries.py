"""Pictures in TensorBoard for chosen evaluation samples, and for no others."""

import dataclasses
import io
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, Optional, Sequence, Tuple

import gin
import numpy as np
from PIL import Image

from naive_student import settings
from naive_student.compat import tf
from naive_student.hooks import events

# One sample's share of each fetched tensor, with 'name' as text and its 'score' (higher is better).
Sample = Dict[str, Any]


@gin.configurable("image_summaries")
@dataclasses.dataclass(frozen=True)
class Choice(settings.Settings):
    """Which validation samples get a picture. One condition met is enough.

    Attributes:
      samples: Names, as a stem or as a path within the split, without the extension.
      worst: How many of the lowest-scoring samples, at each evaluation.
      predicate: A function that takes a sample's dict and returns whether to picture it.
      max_matches: The most pictures that the predicate may ask for in one evaluation.
    """

    GIN_NAME = "image_summaries"

    samples: Sequence[str] = ()
    worst: int = 0
    predicate: Optional[Callable[..., bool]] = None
    max_matches: int = 200

    def check(self) -> None:
        self.at_least(0, "worst", "max_matches")


def spellings(name: str) -> Tuple[str, str]:
    """Returns the two ways to name a sample: in full, and by its stem."""
    return name, name.rpartition("/")[2]


class ImageSummaryHook(tf.train.SessionRunHook):
    """Collects chosen samples over an evaluation, and writes each once, at its end."""

    def __init__(
        self,
        tensors: Mapping[str, tf.Tensor],
        choice: Choice,
        score: Callable[[Sample], float],
        draw: Callable[[Sample], np.ndarray],
        output_dir: Path,
    ) -> None:
        """Sets what to fetch and how to show it.

        Args:
          tensors: Batched tensors. 'name' holds each sample's name.
          choice: The conditions.
          score: Rates a sample; the lowest are the worst.
          draw: Makes a sample's picture, as uint8 RGB.
          output_dir: The folder of the evaluation's event file.
        """
        self._tensors = dict(tensors)
        self._choice = choice
        self._score = score
        self._draw = draw
        self._events = events.EventFile(output_dir)

    def begin(self) -> None:
        self._chosen: Dict[str, tf.Summary.Image] = {}
        self._worst: Dict[str, Sample] = {}
        self._matches = 0

    def before_run(
        self, run_context: tf.train.SessionRunContext
    ) -> Optional[tf.train.SessionRunArgs]:
        choice = self._choice
        return (
            tf.train.SessionRunArgs(self._tensors)
            if choice.samples or choice.worst or choice.predicate
            else None
        )

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        batch = run_values.results or {"name": ()}
        for place, name in enumerate(batch["name"]):
            sample = {key: values[place] for key, values in batch.items()}
            sample["name"] = name.decode()
            sample["score"] = self._score(sample)
            if sample["name"] not in self._chosen and self._is_chosen(sample):
                self._chosen[sample["name"]] = self._encode(sample)
            self._rank(sample)

    def end(self, session: tf.Session) -> None:
        pictures = {
            **self._chosen,
            **{name: self._encode(sample) for name, sample in self._worst.items()},
        }
        if pictures:
            values = [
                tf.Summary.Value(tag=f"samples/{name}", image=image)
                for name, image in pictures.items()
            ]
            step = int(session.run(tf.train.get_global_step(session.graph)))
            self._events.write(tf.Event(step=step, summary=tf.Summary(value=values)))

    def _is_chosen(self, sample: Sample) -> bool:
        choice = self._choice
        if set(spellings(sample["name"])) & set(choice.samples):
            return True
        matches = (
            choice.predicate is not None
            and self._matches < choice.max_matches
            and bool(choice.predicate(sample))
        )
        self._matches += matches
        return matches

    def _rank(self, sample: Sample) -> None:
        # The tiles of a large image share its name, and the worst one stands for it.
        if sample["score"] <= self._worst.get(sample["name"], sample)["score"]:
            self._worst[sample["name"]] = sample
        if len(self._worst) > self._choice.worst:
            del self._worst[max(self._worst, key=lambda name: (self._worst[name]["score"], name))]

    def _encode(self, sample: Sample) -> tf.Summary.Image:
        picture = Image.fromarray(self._draw(sample))
        stream = io.BytesIO()
        picture.save(stream, "PNG", compress_level=3)
        return tf.Summary.Image(
            height=picture.height,
            width=picture.width,
            colorspace=3,
            encoded_image_string=stream.getvalue(),
        )
