"""Builds a data set from images and their named regions, for the labelling tools' own files."""

import collections
import contextlib
import re
import zlib
from pathlib import Path
from typing import Dict, Hashable, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import figures

OBJECT = "object"  # The class of data in which no shape has one.


class Region(NamedTuple):
    """One thing that an annotator marked.

    Attributes:
      class_name: As the tool has it. Without one, its pixels are void.
      figure: Its geometry.
      is_box: Whether it only bounds the object, so that its pixels' class is unknown.
      group: Regions of one class that share this are one instance. None stands alone.
    """

    class_name: str
    figure: figures.Figure
    is_box: bool
    group: Optional[Hashable]

    @property
    def mark(self) -> Optional[shapes.Mark]:
        """Its figure, if that is a click or a scribble."""
        return self.figure if isinstance(self.figure, shapes.Mark) else None


class Drawn:
    """One image's shapes.

    Attributes:
      regions: From back to front.
      skipped: A description of each shape that is no region. If all are, the image is unlabelled.
      lost_classes: The classes of those that hid an object. '' stands for an unknown one.
    """

    def __init__(self) -> None:
        self.regions: List[Region] = []
        self.skipped: List[str] = []
        self.lost_classes: Set[str] = set()

    def add(
        self, class_name: str, figure: figures.Figure, is_box: bool = False, group: Hashable = None
    ) -> None:
        """Puts a `Region` in front of the others."""
        self.regions.append(Region(class_name, figure, is_box, group))

    @contextlib.contextmanager
    def reading(self, description: str, class_name: Optional[str]) -> Iterator[None]:
        """Wraps code that adds one shape, so that a malformed one is skipped."""
        try:
            yield
        except figures.NoAreaError:
            self.skipped.append(description)
        except (KeyError, TypeError, ValueError, IndexError, zlib.error) as error:
            cause = f" ({error})" if isinstance(error, ValueError) else ""
            self.skipped.append(description + cause)
            self.lost_classes.add(class_name or "")


class AnnotatedImage(NamedTuple):
    """An image as a tool lists it.

    Attributes:
      image: The file.
      split: One of `spec.SPLITS`.
      source: The file that holds its annotations.
      drawn: None if nobody has annotated the image.
      size: Its height and width according to the tool, if it says.
    """

    image: Path
    split: str
    source: Path
    drawn: Optional[Drawn]
    size: Optional[spec.Size]


def files_with(
    root: Path, suffixes: Sequence[str], pattern: bytes, byte_count: int = 1 << 16
) -> List[Path]:
    """Returns the files under `root`, or that file itself, whose first bytes match a pattern."""
    paths = folders.walk(root, suffixes) if root.is_dir() else [root]
    return [
        path
        for path in paths
        if path.suffix.lower() in suffixes and re.search(pattern, text_files.peek(path, byte_count))
    ]


def unlabeled_beside(annotated: Sequence[AnnotatedImage]) -> List[AnnotatedImage]:
    """Lists the other images in the annotated ones' folders, for tools with a file for each."""
    known = {item.image for item in annotated}
    return [
        item._replace(image=path, drawn=None, size=None)
        for folder, item in {item.image.parent: item for item in annotated}.items()
        for path in folders.children(folder)
        if path.suffix.lower() in images.SUFFIXES and path not in known
    ]


class ImageFinder:
    """Finds an image file by the path that a tool recorded, which may be from another machine."""

    def __init__(self, paths: Sequence[Path]) -> None:
        # Each file is listed under every ending of its path, so that a look-up needs no search.
        self._paths_by_ending: Dict[Tuple[str, ...], List[Path]] = collections.defaultdict(list)
        for path in paths:
            for name in {path.name, path.stem}:
                parts = self._parts(path.with_name(name).as_posix())
                for start in range(len(parts)):
                    self._paths_by_ending[parts[start:]].append(path)

    @staticmethod
    def _parts(path: str) -> Tuple[str, ...]:
        return tuple(map(text_files.normalize, path.replace("\\", "/").lower().split("/")))

    def matches(self, recorded_path: str) -> List[Path]:
        """Returns the files whose paths have the longest ending in common with a recorded one."""
        parts = self._parts(recorded_path)
        endings = (self._paths_by_ending.get(parts[start:]) for start in range(len(parts)))
        paths: List[Path] = next(filter(None, endings), [])
        # Names may differ only in their case or their spaces.
        name = recorded_path.replace("\\", "/").rpartition("/")[2]
        return [path for path in paths if name in (path.name, path.stem)] or paths

    def find(self, recorded_path: str, source: Path) -> Optional[Path]:
        """Returns the one file that a recorded path stands for, if any.

        Args:
          recorded_path: With or without its extension.
          source: The annotation file. Of several matches, one under its folder is preferred.

        Raises:
          InputError: If several files match equally well.
        """
        matches = self.matches(recorded_path)
        if len(matches) > 1:
            matches = [path for path in matches if source.parent in path.parents] or matches
        if len(matches) > 1:
            # A tool's own images/ holds 'a.jpg' and 'night/a.jpg' under just those names.
            own_folder = source.parent / "images" / recorded_path
            exact = [path for path in matches if own_folder in (path, path.with_suffix(""))]
            matches = exact or matches
        return self.only(matches, recorded_path, source)

    @staticmethod
    def only(matches: Sequence[Path], recorded_path: str, source: Path) -> Optional[Path]:
        """Returns the one match of a recorded path, or None. Several are an InputError."""
        if len(matches) > 1:
            raise errors.InputError(
                f"{source} annotates '{recorded_path}', which could be {matches[0]} or "
                f"{matches[1]}. Remove or rename one."
            )
        return matches[0] if matches else None


def report_missing(source: Path, names: Sequence[str], fix: str, findings: Findings) -> None:
    """Adds one problem for all the annotated images of a file that do not exist."""
    if names:
        findings.problems.append(
            f"{source} annotates {len(names)} images that are not in the data folder: "
            f"{errors.short_list(names)}. {fix}"
        )


def to_dataset(
    annotated: Sequence[AnnotatedImage],
    declared_names: Sequence[str],
    options: DatasetOptions,
    findings: Findings,
    largest_first: bool = False,
) -> spec.DatasetSpec:
    """Numbers the classes and instances, and warns of what cannot be used.

    Args:
      annotated: Every listed image that exists.
      declared_names: The tool's list of classes. Other names that occur follow them, sorted.
      options: Says what uncovered pixels are.
      findings: Takes the warnings, and a problem for an image that is annotated twice.
      largest_first: Whether the regions' order means nothing, so that smaller ones lie on top.

    Raises:
      InputError: If there are only boxes, and lines and points that are no sparse labels.
    """
    all_drawn = [item.drawn or Drawn() for item in annotated]
    sparseness = shapes.find_sparse(
        [[(each.class_name, each.mark) for each in drawn.regions] for drawn in all_drawn],
        options,
        findings,
    )
    used_names = {
        region.class_name
        for drawn, is_sparse in zip(all_drawn, sparseness.by_image)
        for region in drawn.regions
        if region.class_name and not region.is_box and (is_sparse or not region.mark)
    }
    for item, drawn, is_sparse in zip(annotated, all_drawn, sparseness.by_image):
        if not is_sparse:
            _skip_marks(item, drawn, used_names)
    _report_odd_shapes(annotated, bool(used_names), findings)
    names = [*declared_names, *sorted(used_names.difference(declared_names))]
    classes, indices, uncovered = shapes.classes_with_background(names, sparseness.options)
    index_by_name = dict(zip(names, indices))

    labels: Dict[str, Dict[Path, Optional[spec.Label]]] = collections.defaultdict(dict)
    for item, drawn, is_sparse in zip(annotated, all_drawn, sparseness.by_image):
        earlier = labels[item.split].setdefault(item.image, None)
        has_area = any(is_sparse or not region.mark for region in drawn.regions)
        if item.drawn is None or (not has_area and (drawn.skipped or sparseness.is_total)):
            continue
        outlines = _to_shapes(drawn.regions, index_by_name, classes)
        has_lost_object = not drawn.lost_classes.isdisjoint(["", *names])
        outside = spec.NO_CLASS if is_sparse or has_lost_object else uncovered
        label = shapes.Shapes(
            item.source, outlines, figures.draw, outside, item.size, largest_first
        )
        if earlier and earlier.key() != label.key():
            findings.problems.append(
                f"{item.image} has two different labels, in {earlier.path} and {item.source}. "
                "Remove one of them."
            )
        labels[item.split][item.image] = label
    splits = {
        split: tuple(
            spec.Sample(name, image, label_by_image[image])
            for name, image in folders.by_name_in_common_folder([*label_by_image], findings).items()
        )
        for split, label_by_image in labels.items()
    }
    sources = tuple(dict.fromkeys(item.source for item in annotated))
    return spec.DatasetSpec(classes, splits, other_files=sources)


def _skip_marks(item: AnnotatedImage, drawn: Drawn, outlined_names: Set[str]) -> None:
    """Takes out points and lines. One of a class that is learnt leaves void where its object is."""
    regions = []
    for region in drawn.regions:
        if not region.mark:
            regions.append(region)
            continue
        kind = "polyline" if region.mark.is_scribble else "points"
        drawn.skipped.append(f"{kind} on {item.image.name} in {item.source}")
        if region.class_name in outlined_names:
            regions.append(region._replace(class_name=""))
    drawn.regions = regions


def _report_odd_shapes(
    annotated: Sequence[AnnotatedImage], has_outlines: bool, findings: Findings
) -> None:
    all_drawn = [(item.image.name, item.drawn) for item in annotated if item.drawn]
    boxes = [name for name, drawn in all_drawn for region in drawn.regions if region.is_box]
    skipped = [shape for _, drawn in all_drawn for shape in drawn.skipped]
    if not has_outlines and any(drawn.lost_classes for _, drawn in all_drawn):
        raise errors.InputError(
            f"No outline can be read: {errors.short_list(skipped, 3)}. Export the labels again."
        )
    if not has_outlines and (boxes or skipped):
        raise errors.InputError(
            f"{annotated[0].source} has only boxes, lines or "
            "points, which do not say which pixels are an object's. Draw polygons or masks, or "
            "for clicks and scribbles set dataset.sparse = True."
        )
    if not has_outlines and any(drawn.regions for _, drawn in all_drawn):
        raise errors.InputError(
            f"No shape in {annotated[0].source} has a class. Give each one, and export again."
        )
    if boxes:
        findings.warnings.append(
            f"Boxes among the outlines, whose pixels become void: {len(boxes)} "
            f"({errors.short_list(dict.fromkeys(boxes))}). Outline those objects to train on them."
        )
    if skipped:
        findings.warnings.append(
            f"Shapes skipped, as they mark no area or cannot be read: {len(skipped)}. "
            f"{errors.short_list(skipped, 3)}. Where one may hide an object, the pixels are void."
        )


def _to_shapes(
    regions: Sequence[Region], index_by_name: Dict[str, int], classes: Sequence[spec.Class]
) -> Tuple[shapes.Shape, ...]:
    """Puts what is void at the back, so that it hides no outlined object."""
    outlines = []
    for region in (each for each in regions if each.is_box or not each.class_name):
        outlines.append(shapes.Shape(spec.NO_CLASS, 0, region.figure))
        if region.mark and region.mark.is_scribble:  # It may be an outline that was left open.
            xs, ys = zip(*region.mark.points)
            bounds = figures.box((min(xs), min(ys)), (max(xs), max(ys)))
            outlines.append(shapes.Shape(spec.NO_CLASS, 0, bounds))
    instance_numbers: Dict[Hashable, int] = {}
    for position, region in enumerate(regions):
        if region.is_box or not region.class_name:
            continue
        index, instance = index_by_name[region.class_name], 0
        if classes[index].is_thing:
            identity = position if region.group is None else (index, region.group)
            instance = instance_numbers.setdefault(identity, len(instance_numbers) + 1)
        outlines.append(shapes.Shape(index, instance, region.figure))
    return tuple(outlines)
