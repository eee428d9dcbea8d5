"""Follows a model's regions or instances from frame to frame, and gives each object an id.

Each track predicts its box at a constant velocity, and the Hungarian method matches those with the
regions. Where objects touch, their tracks share one region and keep their own sizes.
"""

import dataclasses
from typing import Dict, List, NamedTuple, Sequence, Tuple

import cv2
import numpy as np
from scipy import ndimage, optimize

from naive_student.estimators.inference.predictor import Prediction
from naive_student.input_fns.media import images

_MAX_SIDE = 720  # Regions are found at no more than this.
_SPECK_SHARE, _SPECK_PIXELS = 0.0002, 6  # Of the frame, and at least.
_MAX_REGIONS = 500
_FRAMES_FOR_AN_ID = 4
_MISSED_FRAMES, _MISSED_SECONDS = 8, 1.5  # A track ends once it has been unseen for both.
_INSIDE = 0.6  # The share of one box that must lie in another, to be part of it.


class Region(NamedTuple):
    """A connected part of one class, or an instance. `box` is left, top, right and bottom."""

    class_id: int
    box: np.ndarray
    pixels: int


def find_regions(
    prediction: Prediction, size: Sequence[int], class_ids: Sequence[int]
) -> List[Region]:
    """Lists the regions of some classes, without specks, in the pixels of a frame of that size."""
    own_size = images.working_shape(prediction["labels"].shape, _MAX_SIDE)
    labels = images.resize_labels(prediction["labels"], own_size)
    instances = images.resize_labels(prediction.get("instances", labels), own_size)
    zoom, found = np.tile(np.divide(size[:2], own_size)[::-1], 2), []
    for class_id in class_ids:
        inside = labels == class_id
        if "instances" in prediction and instances[inside].any():
            numbers = instances * inside
            for number, window in enumerate(ndimage.find_objects(numbers), 1):
                if window:
                    box = window[1].start, window[0].start, window[1].stop, window[0].stop
                    found.append((class_id, box, np.count_nonzero(numbers[window] == number)))
        elif inside.any():
            boxes = cv2.connectedComponentsWithStats(inside.view(np.uint8))[2][1:].tolist()
            found += [(class_id, (x, y, x + w, y + h), area) for x, y, w, h, area in boxes]
    speck = max(_SPECK_SHARE * labels.size, _SPECK_PIXELS)
    found = sorted((one for one in found if one[2] >= speck), key=lambda one: -one[2])
    return [
        Region(index, zoom * box, round(area * zoom[0] * zoom[1]))
        for index, box, area in found[:_MAX_REGIONS]
    ]


class Sighting(NamedTuple):
    """Where an object was in one frame."""

    frame: int
    seconds: float
    left: int
    top: int
    width: int
    height: int
    pixels: int


@dataclasses.dataclass
class Track:
    """One object. All fields are plain, so that an interrupted video can store them.

    Attributes:
      class_id: Its class.
      center: (x, y) when it was last seen.
      size: Its usual (width, height), when it is whole and alone.
      pixels: Its usual area.
      last: Its last sighting's frame and time.
      velocity: In pixels a second.
      sightings: How many it has had.
      id: From 1, or 0 while it may still be a blip.
      unreported: The sightings that `Tracker.step` has yet to return.
      doubtful: For how many frames in a row it has shared a region that has no room for it.
    """

    class_id: int
    center: List[float]
    size: List[float]
    pixels: float
    last: List[float]
    velocity: List[float] = dataclasses.field(default_factory=lambda: [0.0, 0.0])
    sightings: int = 0
    id: int = 0
    unreported: List[List[float]] = dataclasses.field(default_factory=list)
    doubtful: int = 0

    def box_at(self, seconds: float) -> np.ndarray:
        """Returns where it is expected."""
        center = np.add(self.center, np.multiply(self.velocity, seconds - self.last[1]))
        return np.concatenate([center - np.divide(self.size, 2), center + np.divide(self.size, 2)])

    def see(
        self, box: np.ndarray, pixels: float, frame: int, seconds: float, is_clear: bool
    ) -> None:
        """Moves it to a box. Only one that `is_clear`, whole and alone, changes its usual size."""
        (center, size), elapsed = _center_and_size(box), seconds - self.last[1]
        if self.sightings and elapsed > 0:
            gain = max(1 / self.sightings, 0.3 if is_clear else 0.15)
            velocity = (center - self.center) / elapsed
            self.velocity = (self.velocity + gain * (velocity - self.velocity)).tolist()
        if is_clear:
            gain = max(1 / (self.sightings + 1), 0.3)
            self.size = (self.size + gain * (size - self.size)).tolist()
            self.pixels += gain * (pixels - self.pixels)
        self.center, self.last = center.tolist(), [frame, seconds]
        self.sightings += 1
        self.unreported.append([frame, seconds, *box[:2].tolist(), *size.tolist(), pixels])


class Seen(NamedTuple):
    """A sighting of an object with an id."""

    id: int
    class_id: int
    sighting: Sighting


class Step(NamedTuple):
    """What a frame has brought: sightings, also earlier ones, and the ids of tracks that end."""

    seen: List[Seen]
    ended: List[int]


@dataclasses.dataclass
class Tracker:
    """The tracks of one video, and the last id that it has given."""

    tracks: List[Track] = dataclasses.field(default_factory=list)
    last_id: int = 0

    def step(self, regions: Sequence[Region], frame: int, seconds: float) -> Step:
        """Takes the next frame's regions."""
        expected = np.array([track.box_at(seconds) for track in self.tracks]).reshape(-1, 4)
        boxes = np.array([region.box for region in regions]).reshape(-1, 4)
        of_class = np.equal.outer(
            [one.class_id for one in self.tracks], [one.class_id for one in regions]
        )
        shared = _overlaps(expected, boxes) * of_class
        owners = self._match(expected, boxes, shared, of_class)
        joined = {index: regions[index] for index in owners}
        for index, region in enumerate(regions):
            if index not in owners and not self._join_as_piece(region, owners, joined):
                center, size = (each.tolist() for each in _center_and_size(region.box))
                track = Track(region.class_id, center, size, region.pixels, [frame, seconds])
                owners[index], joined[index] = [len(self.tracks)], region
                self.tracks.append(track)
        for index, members in owners.items():
            tracks, region = [self.tracks[member] for member in members], joined[index]
            if len(tracks) == 1:
                tracks[0].doubtful = 0
                tracks[0].see(region.box, region.pixels, frame, seconds, region is regions[index])
            else:
                _share(region, tracks, expected[members], frame, seconds)
        return self._report(frame, seconds)

    def _match(
        self, expected: np.ndarray, boxes: np.ndarray, shared: np.ndarray, of_class: np.ndarray
    ) -> Dict[int, List[int]]:
        """Returns the tracks of each region that has any, by their indices."""
        areas, own_areas = _areas(boxes), _areas(expected)[:, None]
        offsets = (expected[:, None, :2] + expected[:, None, 2:] - boxes[:, :2] - boxes[:, 2:]) / 2
        reach = np.sqrt(np.maximum(own_areas, areas))
        distances = np.linalg.norm(offsets, axis=2) / reach
        is_new = np.array([track.sightings == 1 for track in self.tracks], bool)[:, None]
        has_id = np.array([track.id > 0 for track in self.tracks], bool)[:, None]
        is_near = of_class & ((shared > 0) | (distances < np.where(is_new, 3, 1.2)))
        costs = 1 - shared / (own_areas + areas - shared) + 0.5 * distances + 0.3 * ~has_id
        pairs = zip(*optimize.linear_sum_assignment(np.where(is_near, costs, 3)))
        region_of = {track: region for track, region in pairs if is_near[track, region]}
        # A track that lies within another's region has joined it, and must not take a lesser one.
        for track in np.flatnonzero(has_id[:, 0] & (shared / own_areas > _INSIDE / 2).any(axis=1)):
            if track not in region_of or shared[track, region_of[track]] < shared[track].max() / 4:
                region_of[track] = shared[track].argmax()
        owners: Dict[int, List[int]] = {}
        for track, region in region_of.items():
            owners.setdefault(int(region), []).append(int(track))
        return owners

    def _join_as_piece(
        self, piece: Region, owners: Dict[int, List[int]], joined: Dict[int, Region]
    ) -> bool:
        """Adds a region to a lone track's, if they fit into its size together, as behind a pole."""
        for index, region in joined.items():
            track = self.tracks[owners[index][0]]
            low, high = np.minimum(region.box, piece.box)[:2], np.maximum(region.box, piece.box)[2:]
            fits = (high - low <= 1.2 * np.array(track.size)).all()
            if len(owners[index]) == 1 and track.class_id == piece.class_id and fits:
                box = np.concatenate([low, high])
                joined[index] = Region(region.class_id, box, region.pixels + piece.pixels)
                return True
        return False

    def _report(self, frame: int, seconds: float) -> Step:
        seen, ended, kept = [], [], []
        for track in self.tracks:
            if not track.id and track.sightings >= _FRAMES_FOR_AN_ID:
                track.id = self.last_id = self.last_id + 1
            while track.id and track.unreported:
                number, time, *measures = track.unreported.pop(0)
                sighting = Sighting(int(number), time, *(int(round(each)) for each in measures))
                seen.append(Seen(track.id, track.class_id, sighting))
            missed, unseen_for = frame - track.last[0], seconds - track.last[1]
            is_lost = missed > _MISSED_FRAMES and unseen_for > _MISSED_SECONDS
            if (is_lost or track.doubtful > 3 * _MISSED_FRAMES) if track.id else missed > 1:
                ended.append(track.id)
            else:
                kept.append(track)
        self.tracks = kept
        return Step(seen, list(filter(None, ended)))


def _share(
    region: Region, tracks: List[Track], boxes: np.ndarray, frame: int, seconds: float
) -> None:
    """Places several tracks in one region. Each of its sides is that of the track nearest to it."""
    low, high = region.box[:2], region.box[2:]
    sizes = np.minimum(boxes[:, 2:] - boxes[:, :2], high - low)
    corners = (boxes[:, :2] + boxes[:, 2:] - sizes) / 2
    for axis in (0, 1):
        first, last = corners[:, axis].argmin(), (corners + sizes)[:, axis].argmax()
        if first != last:
            corners[first, axis], corners[last, axis] = low[axis], high[axis] - sizes[last, axis]
    corners = corners.clip(low, high - sizes)
    total, largest = sum(one.pixels for one in tracks), max(tracks, key=lambda one: one.pixels)
    for track, corner, size in zip(tracks, corners, sizes):
        has_room = track is largest or region.pixels > largest.pixels + 0.3 * track.pixels
        track.doubtful = 0 if has_room else track.doubtful + 1
        box = np.concatenate([corner, corner + size])
        track.see(box, region.pixels * track.pixels / total, frame, seconds, is_clear=False)


def _center_and_size(box: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    return (box[:2] + box[2:]) / 2, box[2:] - box[:2]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1)


def _overlaps(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Returns the area that each of [N, 4] boxes shares with each of [M, 4], as [N, M]."""
    low = np.maximum(these[:, None, :2], those[:, :2])
    high = np.minimum(these[:, None, 2:], those[:, 2:])
    return np.prod((high - low).clip(0), axis=2)
