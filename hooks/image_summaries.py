"""An evaluation hook that writes TensorBoard image summaries of chosen samples, and no others."""

import dataclasses
import io
from typing import Any, Callable, Dict, Mapping, Optional, Sequence, Tuple

import gin
import numpy as np
from PIL import Image

from naive_student.base import errors, files, settings
from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.hooks import events, progress

# One sample's share of each fetched tensor, with 'name' as text and its 'score' (higher is better).
# It is open, as the hook takes any tensors.
Sample = Dict[str, Any]

FOLDER_PARAM = "summary_dir"  # The key of `params` for the folder of an evaluation's events.
TAG_PREFIX = "samples/"


@gin.configurable("image_summaries")
@dataclasses.dataclass(frozen=True)
class Choice(settings.Settings):
    """Which validation samples get an image summary. One condition met is enough.

    Attributes:
      samples: Names, as a stem or as a path within the split, without the extension.
      worst: How many of the lowest-scoring samples, at each evaluation.
      predicate: A function that takes a sample's dict and returns whether to show it.
      max_matches: The most images that the predicate may ask for in one evaluation.
    """

    GIN_NAME = "image_summaries"

    samples: Sequence[str] = ()
    worst: int = 0
    predicate: Optional[Callable[..., bool]] = None
    max_matches: int = 200

    def check(self) -> None:
        self.at_least(0, "worst", "max_matches")

    def idle_settings(self) -> Dict[str, str]:
        return {} if self.predicate else {"image_summaries.max_matches": "there is no predicate"}


def spellings(name: str) -> Tuple[str, str]:
    """Returns the two ways to name a sample: in full, and by its stem."""
    return name, name.rpartition("/")[2]


@dataclasses.dataclass(eq=False)
class ImageSummaryHook(tf.train.SessionRunHook):
    """Collects chosen samples over an evaluation, and writes each one's image at its end.

    Args:
      tensors: Batched tensors, of which `score` and `draw` get one sample's rows. It must have the
        key 'name', with each sample's name as string [N].
      choice: Which samples to show.
      score: Rates a sample; the lowest are the worst.
      draw: Draws a sample, as uint8 RGB [H, W, 3].
      output_dir: The folder of the evaluation's event file.
    """

    tensors: Mapping[str, tf.Tensor]
    choice: Choice
    score: Callable[[Sample], float]
    draw: Callable[[Sample], np.ndarray]
    output_dir: files.PathLike

    def __post_init__(self) -> None:
        if "name" not in self.tensors:
            raise errors.InputError(
                "ImageSummaryHook's tensors need the key 'name', with each sample's name."
            )

    def begin(self) -> None:
        self._chosen: Dict[str, tf.Summary.Image] = {}
        self._worst: Dict[str, Sample] = {}
        self._match_count = 0

    def before_run(self, run_context: RunContext) -> Optional[tf.train.SessionRunArgs]:
        chooses_any = self.choice.samples or self.choice.worst or self.choice.predicate
        return tf.train.SessionRunArgs(dict(self.tensors)) if chooses_any else None

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        batch = run_values.results or {"name": ()}
        for index, name in enumerate(batch["name"]):
            sample = {key: values[index] for key, values in batch.items()}
            sample["name"] = name.decode(errors="replace")
            sample["score"] = self.score(sample)
            if sample["name"] not in self._chosen and self._is_chosen(sample):
                self._chosen[sample["name"]] = self._encode(sample)
            self._keep_if_among_worst(sample)

    def end(self, session: tf.Session) -> None:
        images = {
            **self._chosen,
            **{name: self._encode(sample) for name, sample in self._worst.items()},
        }
        if images:
            values = [
                tf.Summary.Value(tag=TAG_PREFIX + name, image=image)
                for name, image in images.items()
            ]
            step = progress.read_global_step(session)
            events.write(self.output_dir, tf.Event(step=step, summary=tf.Summary(value=values)))

    def _is_chosen(self, sample: Sample) -> bool:
        choice = self.choice
        if set(spellings(sample["name"])) & set(choice.samples):
            return True
        matches = (
            choice.predicate is not None
            and self._match_count < choice.max_matches
            and bool(choice.predicate(sample))
        )
        self._match_count += matches
        return matches

    def _keep_if_among_worst(self, sample: Sample) -> None:
        # The tiles of a large image share its name, and the worst one stands for it.
        if sample["score"] <= self._worst.get(sample["name"], sample)["score"]:
            self._worst[sample["name"]] = sample
        if len(self._worst) > self.choice.worst:
            del self._worst[max(self._worst, key=lambda name: (self._worst[name]["score"], name))]

    def _encode(self, sample: Sample) -> tf.Summary.Image:
        image = Image.fromarray(self.draw(sample))
        stream = io.BytesIO()
        image.save(stream, "PNG", compress_level=3)
        return tf.Summary.Image(
            height=image.height,
            width=image.width,
            colorspace=3,
            encoded_image_string=stream.getvalue(),
        )


def image_summary_hook(
    params: Mapping[str, Any],
    names: tf.Tensor,
    images: tf.Tensor,
    scores: Optional[tf.Tensor] = None,
) -> ImageSummaryHook:
    """Returns an evaluation hook that pictures the samples which `image_summaries.*` chooses.

    Args:
      params: Those of a Workload's `model_fn`.
      names: Each sample's, as strings or whole numbers [N].
      images: [N, H, W], or [N, H, W, C] with 1, 3 or 4 channels. Whole numbers run from 0 to 255,
        and others from 0 to 1. A picture outside that range is stretched to fit.
      scores: [N], where the lowest are the worst. `image_summaries.worst` needs them.

    Returns:
      The hook, for `evaluation_hooks`. A predicate gets a sample's 'name', 'image' and 'score'.
    """
    choice, names, images = Choice(), tf.convert_to_tensor(names), tf.convert_to_tensor(images)
    if FOLDER_PARAM not in params:
        raise errors.InputError("image_summary_hook needs the `params` of a Workload's model_fn.")
    if choice.worst and scores is None:
        raise errors.InputError("image_summaries.worst needs scores. Pass them, one a sample.")
    shapes = [None] * 3, *([None, None, None, channels] for channels in (1, 3, 4))
    if not any(map(images.shape.is_compatible_with, shapes)):
        raise errors.InputError(
            f"the images are {images.shape}. Give [N, H, W], or [N, H, W, C] with 1, 3 or 4 "
            "channels."
        )
    names = tf.reshape(names if names.dtype == tf.string else tf.as_string(names), [-1])
    scores = tf.zeros(tf.shape(names)) if scores is None else tf.cast(scores, tf.float32)
    tensors = {"name": names, "image": images, "score": tf.reshape(scores, tf.shape(names))}
    return ImageSummaryHook(
        tensors,
        choice,
        lambda sample: float(sample["score"]),
        lambda sample: _as_rgb(sample["image"]),
        params[FOLDER_PARAM],
    )


def _as_rgb(image: np.ndarray) -> np.ndarray:
    white = 255 if image.dtype.kind in "iu" else 1
    values = np.nan_to_num(np.atleast_3d(image)[..., :3].astype(float))
    if values.min() < 0 or values.max() > white:
        values, white = values - values.min(), np.ptp(values) or 1
    return np.broadcast_to(np.round(255 / white * values), (*values.shape[:2], 3)).astype(np.uint8)
