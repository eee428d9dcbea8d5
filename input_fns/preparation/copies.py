"""Finds the labelled images that are copies of one another, by name and by content."""

import collections
import io
import re
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin
from scipy.cluster.hierarchy import DisjointSet

from naive_student.base import files
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.media import cache, images
from naive_student.input_fns.preparation import near_duplicates
from naive_student.input_fns.preparation.inspection import Inspected

_DECODER_LEVELS = 2  # By how much two decoders of one file may differ.
_JPEG_BLOCK = 16  # Pixels, with the colours at half the resolution.

# Roboflow exports leaf.jpg as leaf_jpg.rf.<hash>.jpg, with another hash for each copy.
_ROBOFLOW_SUFFIX = re.compile(
    r"((_(jpe?g|png|bmp|tiff?|webp|heic|avif))*\.rf\.[0-9a-z]{6,})+$", re.IGNORECASE
)
_AUGMENTATION = (
    r"(?:aug(?:ment(?:ed|ation)?)?|orig(?:inal)?|copy"
    r"|(?:h|v|hor|ver|horizontal|vertical)?[-_]?(?:flip(?:ped)?|mirror(?:ed)?)"
    r"(?:[-_]?(?:h|v|x|y|lr|ud|tb|horizontal|vertical))?"
    r"|rot(?:ated?|ation)?|transposed?|shear(?:ed)?|shift(?:ed)?|zoom(?:ed)?|scaled|resized"
    r"|elastic|bright(?:ness|er|ened)?|dark(?:er|ened)|contrast|gamma|jitter|blur(?:red)?|nois[ey])"
    r"(?:[-_ ]{0,2}\(?\d+\)?(?:deg)?)?"
)
_SUFFIX = re.compile(rf"(?<=[^-_. /])[-_. ]+{_AUGMENTATION}$", re.IGNORECASE)
_PREFIX = re.compile(rf"(?<![^/]){_AUGMENTATION}[-_. ]+(?=[^/]+$)", re.IGNORECASE)
# These tell of an augmentation even where its original is not there. A date in August does not.
_SURE_WORD = re.compile(r"aug|flip|mirror|rotat|rot[-_]?(90|180|270)|orig", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)(19|20)\d\d[-_. ]aug|aug[-_. ](19|20)\d\d", re.IGNORECASE)
# Not a setting: `evaluate` must find the same split from the `dataset.*` settings alone.
_THRESHOLD = 0.1
# Of what either of two labels draws. Under this share in common, they contradict each other.
MIN_LABEL_OVERLAP = 0.25
_NEIGHBORS, _PREVIEWS_PER_IMAGE = 8, 2
_LEAF_SIZE, _TREES = 512, 4


def explains(first: Path, second: Path, decoding: Decoding, orientation: int = 0) -> bool:
    """Whether resizing or compression accounts for all that differs between two alike images.

    Args:
      first: An image file.
      second: One with a like thumbnail.
      decoding: How both are read.
      orientation: Turns the second to match the first, as in `near_duplicates.oriented`.
    """
    one, other = images.read(first, decoding), images.read(second, decoding)
    turned = near_duplicates.oriented(other, orientation)
    if one.shape != turned.shape:  # One camera's photos would have one size.
        return True
    # A mirroring undoes itself, and a turn takes the opposite one.
    undone = orientation if orientation >= 4 else -orientation % 4
    return bool(
        cv2.absdiff(one, turned).max() <= _DECODER_LEVELS
        or _is_jpeg_of(second, other, near_duplicates.oriented(one, undone))
        or _is_jpeg_of(first, one, turned)
    )


def _is_jpeg_of(path: Path, pixels: np.ndarray, source: np.ndarray) -> bool:
    """Compresses `source` with the tables of the file at `path`, and compares with its `pixels`.

    Another encoder gives other pixels, but in each block they differ by no more than the loss.
    """
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return False
    with images.opened(path) as image:
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return False
        tables, subsampling = image.quantization, JpegImagePlugin.get_sampling(image)
        mode = "L" if image.mode == "L" else "RGB"
    stream = io.BytesIO()
    Image.fromarray(source).convert(mode).save(
        stream, "JPEG", qtables=tables, subsampling=subsampling
    )
    expected = np.asarray(Image.open(stream).convert("RGB"))
    loss, unexplained = (_block_maxima(cv2.absdiff(expected, each)) for each in (source, pixels))
    return bool(np.all(unexplained <= loss + _DECODER_LEVELS))


def _block_maxima(values: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        values = np.maximum.reduceat(values, range(0, values.shape[axis], _JPEG_BLOCK), axis)
    return values.max(axis=-1).astype(int)


def original_name(name: str) -> str:
    """Returns a name without the suffixes and prefixes that augmenting tools add."""
    return _shorter_names(name)[-1]


def without_export_suffix(name: str) -> str:
    """Returns a name without what Roboflow's export adds to it."""
    return _ROBOFLOW_SUFFIX.sub("", name)


def _shorter_names(name: str) -> List[str]:
    """Lists a name without Roboflow's suffix, and then without one more affix at a time."""
    names = [without_export_suffix(name)]
    for affix in (_SUFFIX, _PREFIX):
        while affix.search(names[-1]):
            names.append(affix.sub("", names[-1]))
    return names


def find_groups(
    splits: Sequence[Sequence[Inspected]],
    decoding: Decoding = DEFAULT,
    threshold: float = _THRESHOLD,
) -> List[List[int]]:
    """Groups each image with its copies.

    Args:
      splits: The images of each split.
      decoding: How their files are read.
      threshold: The distance between thumbnails up to which one may be a copy of the other.

    Returns:
      The groups, in order, as indices into all the splits' images one after another. An image
      without copies is a group of one.
    """
    items = [item for split in splits for item in split]
    groups = DisjointSet(range(len(items)))
    for first, second in _pairs_by_name(splits):
        groups.merge(first, second)
    first_with_pixels: Dict[bytes, int] = {}
    for index, item in enumerate(items):
        digest = near_duplicates.pixel_digest_of(item.thumbnail)
        if not near_duplicates.is_blank(item.thumbnail):
            groups.merge(index, first_with_pixels.setdefault(digest, index))
    _join_by_content(items, groups, decoding, threshold)
    return sorted(map(sorted, groups.subsets()))


def find_repeats(
    originals: Sequence[Inspected],
    others: Sequence[Inspected],
    decoding: Decoding,
    threshold: float,
) -> List[Optional[Inspected]]:
    """Finds the images that show what one of `originals` does, such as a video's next frame.

    Args:
      originals: The images to look for.
      others: Those to look among.
      decoding: How their files are read.
      threshold: The distance between thumbnails up to which one may repeat the other.

    Returns:
      For each of `others`, the original that it repeats, or None.
    """
    gallery = near_duplicates.Gallery([item.thumbnail for item in originals], threshold)

    def original_of(item: Inspected) -> Optional[Inspected]:
        for index, orientation in gallery.matches(item.thumbnail):
            if _show_the_same(originals[index], item, orientation, decoding):
                return originals[index]
        return None

    return list(map(original_of, others))


def is_saved_again(
    first: Inspected, second: Inspected, decoding: Decoding, orientation: int = 0
) -> bool:
    """Whether two images with alike thumbnails are one photo, down to a faint scratch."""
    paths = Path(first.record.image), Path(second.record.image)
    key = files.digest_of(*map(files.digest_input, paths), decoding, orientation)
    return cache.load_or_make(
        "saved_again", key, bool, lambda: explains(*paths, decoding, orientation)
    )


def label_overlap(first: Inspected, second: Inspected, orientation: int = 0) -> float:
    """Returns the share of what either label draws on which both agree, or 1 if neither draws.

    What is drawn is all but the two labels' commonest class. Void pixels do not count.
    """
    one, other = (cache.read_labels(Path(str(item.record.label))) for item in (first, second))
    other = images.resize_labels(near_duplicates.oriented(other, orientation), one.shape)
    commonest = np.add(first.record.pixels, second.record.pixels).argmax()
    is_drawn = ((one != commonest) | (other != commonest)) & (one != spec.VOID)
    is_drawn &= other != spec.VOID
    return float(np.mean(one[is_drawn] == other[is_drawn])) if is_drawn.any() else 1.0


def _show_the_same(
    first: Inspected, second: Inspected, orientation: int, decoding: Decoding
) -> bool:
    """Takes a closer look at two images whose thumbnails are alike.

    So are those of two parts before a fixed camera that differ by a scratch. Their labels differ.
    """
    if near_duplicates.is_blank(first.thumbnail):  # It gives nothing away.
        return False
    is_doubtful = orientation and near_duplicates.is_symmetric_scene(
        first.thumbnail, second.thumbnail
    )
    if not (first.record.label and second.record.label):
        return not is_doubtful
    if not is_doubtful and label_overlap(first, second, orientation) >= MIN_LABEL_OVERLAP:
        return True
    return is_saved_again(first, second, decoding, orientation)


def _pairs_by_name(splits: Sequence[Sequence[Inspected]]) -> Iterator[Tuple[int, int]]:
    """Yields the indices of images whose names say that they have one original.

    A word such as 'rot' may also tell what a picture shows, as in leaf_rot_1 and leaf_rot_2. So it
    counts only if the original is there, or if a sure word follows a number, as in img12_flip.
    """
    names = [(split, item.record.name) for split, items in enumerate(splits) for item in items]
    originals: Dict[str, Dict[int, int]] = collections.defaultdict(dict)
    for index, (split, name) in enumerate(names):
        originals[name][split] = index
    orphans, sure_stems = collections.defaultdict(list), set()
    for index, (split, name) in enumerate(names):
        stems = [stem for stem in _shorter_names(name) if stem != name]
        present = next((originals[stem] for stem in stems if stem in originals), None)
        if present:
            # Splits are often numbered apart, so an original in the same one comes first.
            yield index, present.get(split, next(iter(present.values())))
            continue
        for stem in stems:
            orphans[stem].append(index)
            suffix = name[len(stem) :] if name.startswith(stem) else ""
            is_augmented = stem[-1:].isdigit() and _SURE_WORD.search(suffix)
            if _ROBOFLOW_SUFFIX.fullmatch(suffix) or (is_augmented and not _DATE.search(name)):
                sure_stems.add(stem)
    for stem in sure_stems:
        yield from zip(orphans[stem], orphans[stem][1:])


def _join_by_content(
    items: Sequence[Inspected], groups: DisjointSet, decoding: Decoding, threshold: float
) -> None:
    """Joins the images that are near-duplicates in some orientation."""
    if len(items) < 2:
        return
    grids = np.array([near_duplicates.grid_of(item.thumbnail) for item in items])
    source_cells = near_duplicates.source_cells()
    # The mean of a picture's orientations is the same whichever of them it is stored in.
    patterns = (near_duplicates.normalised(grid)[0][0][source_cells].mean(axis=0) for grid in grids)
    sketches = np.array([near_duplicates.sketches(pattern) for pattern in patterns])
    for index, neighbors in enumerate(_near_neighbors(sketches, threshold)):
        others = [other for other in neighbors if not groups.connected(other, index)]
        if not others:
            continue
        candidates = grids[others].reshape(len(others), -1)[:, source_cells]
        previews_left = _PREVIEWS_PER_IMAGE
        for rank in near_duplicates.rank_alike(grids[index], candidates, threshold).tolist():
            position, orientation = divmod(rank, near_duplicates.ORIENTATIONS)
            other = others[position]
            if groups.connected(other, index):
                continue
            first, second = items[index], items[other]
            if near_duplicates.alike(
                first.thumbnail, second.thumbnail, threshold, orientation
            ) and _show_the_same(first, second, orientation, decoding):
                groups.merge(index, other)
                continue
            previews_left -= 1
            if not previews_left:
                break


def _near_neighbors(sketches: np.ndarray, threshold: float) -> List[List[int]]:
    """Lists for each sketch [N, length] a few of the nearest, in about N log N steps.

    Pairs are compared only within the leaves of a few random projection trees. Two copies are so
    close that they share a leaf in nearly every tree.
    """
    max_square = near_duplicates.max_sketch_distance(threshold) ** 2
    squares: List[Dict[int, float]] = [{} for _ in sketches]
    random = np.random.RandomState(0)
    for _ in range(_TREES if len(sketches) > _LEAF_SIZE else 1):
        for leaf in _leaves(sketches, np.arange(len(sketches)), random):
            points = sketches[leaf].astype(np.float64)
            lengths = np.square(points).sum(axis=1)
            table = lengths[:, None] + lengths - 2 * points @ points.T
            np.fill_diagonal(table, np.inf)
            for row in np.flatnonzero(table.min(axis=1) <= max_square):
                for column in table[row].argsort(kind="stable")[:_NEIGHBORS]:
                    if table[row, column] <= max_square:
                        squares[leaf[row]][int(leaf[column])] = table[row, column]
    return [sorted(near, key=near.__getitem__)[:_NEIGHBORS] for near in squares]


def _leaves(
    sketches: np.ndarray, indices: np.ndarray, random: np.random.RandomState
) -> Iterator[np.ndarray]:
    """Halves the indices along random directions until the parts are small."""
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    positions = sketches[indices] @ random.randn(sketches.shape[1])
    for half in np.array_split(indices[positions.argsort(kind="stable")], 2):
        yield from _leaves(sketches, half, random)
