"""Steadies a video's masks: each frame's probabilities are joined with its neighbours'.

A running sum is carried along the optical flow. It counts for less where the carried picture
differs from the frame, and for nothing across a cut or a long gap. Nor does it overrule a frame
that is sure, or it would wear away small, fast objects.
"""

from typing import Iterable, Iterator, List, NamedTuple, Optional, Tuple

import cv2
import numpy as np

from naive_student.base import errors
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.input_fns.media import images
from naive_student.input_fns.media.frames import Frame

MEMORY = 12  # Frames, after which one has next to no weight left.
_DECAY = 0.8
_DOUBT = 0.15  # A pixel with less, which is 1 less its best probability, heeds its neighbours less.
_DIFFERENCE = 32.0  # In grey levels. There, the carried sum has 1 / e of its weight.
_CUT_BELOW = 0.3  # Of that weight, on average.
_MAX_GAP_SECONDS = 1.0
_FLOW_SIDE, _MIN_FLOW_SIDE = 240, 16
_BATCH, _LOOK_AHEAD = 12, 5


class _Scored(NamedTuple):
    frame: Frame
    scores: Prediction
    grey: np.ndarray
    from_earlier: np.ndarray


def predict(
    predictor: Predictor, frames: Iterable[Frame], both_ways: bool, labels_only: bool = True
) -> Iterator[Tuple[Frame, Prediction]]:
    """Yields each frame with its prediction. `both_ways` uses later frames too, and so lags."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    waiting: List[_Scored] = []

    def carried(total: np.ndarray, origin: _Scored, target: _Scored) -> np.ndarray:
        gap = abs((target.frame.seconds or 0) - (origin.frame.seconds or 0))
        if total.ndim == 1:  # A classifier's answer has no place to be carried to.
            return (
                _DECAY
                * total
                * (gap <= _MAX_GAP_SECONDS and _trust(origin.grey, target.grey).mean() > _CUT_BELOW)
            )
        if gap > _MAX_GAP_SECONDS or origin.grey.shape != target.grey.shape:
            return np.zeros_like(target.scores["probabilities"])
        motion = flow.calc(target.grey, origin.grey, None)
        trust = _trust(_warped(origin.grey, motion), target.grey)
        weights = cv2.resize(trust, total.shape[1::-1]) * np.float32(
            _DECAY * (trust.mean() > _CUT_BELOW)
        )
        return _warped(total, motion) * weights[..., None]

    def finished(count: int) -> Iterator[Tuple[Frame, Prediction]]:
        totals: List[np.ndarray] = []
        later, from_later = None, np.float32(0)
        for each in reversed(waiting):
            if later:
                from_later = carried(from_later + later.scores["probabilities"], later, each)
            own = each.scores["probabilities"]
            heed = np.square(np.minimum((1 - own.max(axis=-1, keepdims=True)) / _DOUBT, 1))
            totals.append(own + heed * (each.from_earlier + from_later))
            later = each
        for _ in range(count):
            each, total = waiting.pop(0), totals.pop()
            scores = {
                **each.scores,
                "probabilities": total / np.einsum("...c->...", total)[..., None],
            }
            yield each.frame, predictor.decide(scores, each.frame.pixels.shape[:2], labels_only)

    last: Optional[_Scored] = None
    failure = None
    try:
        for frame in frames:
            scores = predictor.scores(frame.pixels)
            new = _Scored(frame, scores, _grey(frame.pixels), np.float32(0))
            if last:
                new = new._replace(
                    from_earlier=carried(
                        last.from_earlier + last.scores["probabilities"], last, new
                    )
                )
            waiting.append(new)
            last = new
            if not both_ways or len(waiting) == _BATCH + _LOOK_AHEAD:
                yield from finished(_BATCH if both_ways else 1)
    except errors.InputError as error:  # The frames before a video breaks off are good.
        failure = error
    yield from finished(len(waiting))
    if failure:
        raise failure


def _grey(image: np.ndarray) -> np.ndarray:
    size = np.maximum(images.working_shape(image.shape, _FLOW_SIDE), _MIN_FLOW_SIDE).tolist()
    return cv2.resize(
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size[::-1], interpolation=cv2.INTER_AREA
    )


def _trust(carried: np.ndarray, actual: np.ndarray) -> np.ndarray:
    difference = cv2.blur(cv2.absdiff(carried, actual).astype(np.float32), (5, 5))
    return np.exp(-np.square(difference / _DIFFERENCE))


def _warped(values: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Takes each pixel of [H, W, ...] from where a flow, of any resolution, points."""
    height, width = values.shape[:2]
    places = cv2.resize(motion, (width, height))
    places[..., 0] = places[..., 0] * (width / motion.shape[1]) + np.arange(width, dtype=np.float32)
    places[..., 1] = (
        places[..., 1] * (height / motion.shape[0]) + np.arange(height, dtype=np.float32)[:, None]
    )
    return cv2.remap(
        values, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    ).reshape(values.shape)
