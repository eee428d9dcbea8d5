"""Builds a data set from images and their named regions, for CVAT, Label Studio and Supervisely."""

import collections
from pathlib import Path
from typing import Dict, Hashable, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.annotation_readers import figures
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, marks, shapes
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions


class Region(NamedTuple):
    """One thing that an annotator marked.

    Attributes:
      class_name: As the tool has it.
      figure: Its geometry.
      is_box: Whether it only bounds the object, so that its pixels' class is unknown.
      group: Regions of one class that share this are one instance. None stands alone.
    """

    class_name: str
    figure: figures.Figure
    is_box: bool = False
    group: Optional[Hashable] = None

    @property
    def mark(self) -> Optional[marks.Mark]:
        """Its figure, if that is a click or a scribble."""
        return self.figure if isinstance(self.figure, marks.Mark) else None


class AnnotatedImage(NamedTuple):
    """An image as a tool lists it.

    Attributes:
      image: The file.
      split: One of `spec.SPLITS`.
      source: The file that holds its annotations.
      regions: From back to front. None if nobody has annotated the image.
      size: Its height and width according to the tool, if it says.
      skipped: A description of each of its shapes that is no region. If all are, it is unlabelled.
    """

    image: Path
    split: str
    source: Path
    regions: Optional[Sequence[Region]]
    size: Optional[spec.Size]
    skipped: Sequence[str] = ()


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
        return tuple(text_files.normalize(path).replace("\\", "/").lower().split("/"))

    def find(self, recorded_path: str, source: Path) -> Optional[Path]:
        """Returns the file whose path has the longest ending in common with a recorded one.

        Args:
          recorded_path: With or without its extension.
          source: The annotation file. Of several matches, one under its folder is preferred.

        Raises:
          InputError: If several files match equally well.
        """
        parts = self._parts(recorded_path)
        endings = (self._paths_by_ending.get(parts[start:]) for start in range(len(parts)))
        matches: List[Path] = next(filter(None, endings), [])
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
) -> spec.DatasetSpec:
    """Numbers the classes and instances, and warns of what cannot be used.

    Args:
      annotated: Every listed image that exists.
      declared_names: The tool's list of classes. Other names that occur follow them, sorted.
      options: Says what uncovered pixels are.
      findings: Takes the warnings, and a problem for an image that is annotated twice.

    Raises:
      InputError: If there are only boxes, and lines and points that are no sparse labels.
    """
    sparseness = marks.find_sparse(
        [[(each.class_name, each.mark) for each in item.regions or ()] for item in annotated],
        options,
        findings,
    )
    annotated = [
        item if is_sparse else _without_marks(item)
        for item, is_sparse in zip(annotated, sparseness.by_image)
    ]
    regions = [(item, region) for item in annotated for region in item.regions or ()]
    skipped_shapes = [shape for item in annotated for shape in item.skipped]
    boxes = [item.image.name for item, region in regions if region.is_box]
    if len(boxes) == len(regions) and (boxes or skipped_shapes):
        raise errors.InputError(
            f"{annotated[0].source} has only boxes, lines or "
            "points, which do not say which pixels are an object's. Draw polygons or masks, or "
            "for clicks and scribbles set dataset.sparse = True."
        )
    if boxes:
        findings.warnings.append(
            f"Boxes among the outlines, whose pixels become void: {len(boxes)} "
            f"({errors.short_list(dict.fromkeys(boxes))}). Outline those objects to train on them."
        )
    if skipped_shapes:
        findings.warnings.append(
            f"Shapes skipped, as they mark no area or cannot be read: {len(skipped_shapes)}. "
            f"{errors.short_list(skipped_shapes, 3)}."
        )
    used_names = {region.class_name for _, region in regions if not region.is_box}
    names = [*declared_names, *sorted(used_names.difference(declared_names))]
    classes, indices, uncovered = shapes.classes_with_background(names, sparseness.options)
    index_by_name = dict(zip(names, indices))

    labels: Dict[str, Dict[Path, Optional[spec.Label]]] = collections.defaultdict(dict)
    for item, is_sparse in zip(annotated, sparseness.by_image):
        earlier = labels[item.split].setdefault(item.image, None)
        if item.regions is None or (not item.regions and (item.skipped or sparseness.is_total)):
            continue
        outlines = _to_shapes(item.regions, index_by_name, classes)
        outside = spec.NO_CLASS if is_sparse else uncovered
        label = shapes.Shapes(item.source, outlines, figures.draw, outside, item.size)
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


def _without_marks(item: AnnotatedImage) -> AnnotatedImage:
    if item.regions is None:
        return item
    skipped = [
        f"{'polyline' if region.mark.is_scribble else 'points'} on {item.image.name} in "
        f"{item.source}"
        for region in item.regions
        if region.mark
    ]
    regions = [region for region in item.regions if not region.mark]
    return item._replace(regions=regions, skipped=[*skipped, *item.skipped])


def _to_shapes(
    regions: Sequence[Region], index_by_name: Dict[str, int], classes: Sequence[spec.Class]
) -> Tuple[shapes.Shape, ...]:
    """Puts the void boxes at the back, so that they hide no outlined object."""
    outlines = [shapes.Shape(spec.NO_CLASS, 0, box.figure) for box in regions if box.is_box]
    instance_numbers: Dict[Hashable, int] = {}
    for position, region in enumerate(regions):
        if region.is_box:
            continue
        index, instance = index_by_name[region.class_name], 0
        if classes[index].is_thing:
            identity = position if region.group is None else (index, region.group)
            instance = instance_numbers.setdefault(identity, len(instance_numbers) + 1)
        outlines.append(shapes.Shape(index, instance, region.figure))
    return tuple(outlines)
