"""Turns a data folder into checked records, ready for training. `check` and `train` both call this.

It reads the layout, decodes every image and label, holds out validation images, samples the
unlabelled footage, and warns of rare classes.
"""

import dataclasses
import functools
import itertools
import statistics
from pathlib import Path
from typing import Dict, Optional, Sequence, Tuple

from naive_student.base import errors, migrations
from naive_student.input_fns import records, sides
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import masks
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import (
    image_scaling,
    inspection,
    labeled_images,
    merging,
    parallel,
    splitting,
    unlabeled,
)
from naive_student.input_fns.preparation.labeled_images import Labeled, Splits

LARGEST_AUTO_SIZE = 540  # Pixels on the shorter side.
_SPARSE_SHARE = 0.25  # Labels are sparse if half of the images have fewer labelled pixels.
_RARE_SHARE = 0.001  # Of the training pixels.


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Prepared data, with the facts about it that the commands report.

    Attributes:
      data: The records.
      formats: The reader's name for each data folder.
      unused: How many val and test images have no label. Nothing reads them.
      pending_frames: Video frames that were counted but not decoded.
      folds: The names in each fold of a cross-validation, of which the data's 'val' is the first.
    """

    data: records.Data
    formats: Sequence[str]
    unused: Dict[str, int]
    pending_frames: int = 0
    folds: Sequence[Sequence[str]] = ()

    @property
    def format(self) -> str:
        """The first data folder's format."""
        return self.formats[0]

    def for_training(self) -> "Prepared":
        """Where fold models give the scores, returns the data with every label in 'train'."""
        data = self.data
        if not self.folds:
            return self
        held_out = [
            inspection.at_working_size(record, data.working_size, data.decoding)
            for record in data.val
        ]
        train = sorted(
            [*data.train, *held_out], key=lambda item: splitting.natural_order(item.name)
        )
        return dataclasses.replace(
            self, data=dataclasses.replace(data, train=train, val=[], folds=self.folds)
        )


def prepare(
    root: Path,
    sources: Sequence[Path],
    findings: Findings,
    decode_video: bool = True,
    shrink: bool = True,
    fold_count: Optional[int] = None,
    further_roots: Sequence[Path] = (),
    earlier: Optional[records.Data] = None,
    resumed: Optional[records.Data] = None,
    uses_instances: bool = True,
) -> Prepared:
    """Prepares the data at `root` by the current gin settings.

    Args:
      root: The data folder.
      sources: Unlabelled images, videos and folders from outside it.
      findings: Takes every message.
      decode_video: False only counts video frames, for a quick plan.
      shrink: False leaves the labelled images at their own sizes, for a check without training.
      fold_count: Into how many folds the labels are cut if there is no validation split.
      further_roots: More data folders, whose labels win over those before.
      earlier: The data of the run that this one goes on from. Its folds are kept, so that scores
        compare, and what it chose from its images, so that their cached features still serve.
      resumed: The data that this run was started with. Its folds and its frames stay.
      uses_instances: Whether any round does. If not, a resumed run keeps its reading of them.

    Returns:
      The records. Their labels and shrunk images are files in the cache.

    Raises:
      InputError: With all of the problems, if there are any.
    """
    options, unlabeled_options = DatasetOptions(), UnlabeledOptions()
    kept_decoding = None
    if earlier:
        value_range = options.value_range or earlier.value_range
        kept_decoding = Decoding(options.upright, options.bands or earlier.bands, value_range)

    read = functools.partial(
        labeled_images.read, root, footage=sources, further_roots=further_roots
    )

    labeled = read(options, findings, model_decoding=kept_decoding)
    if resumed and not uses_instances and not _holds_all_of(resumed, labeled):
        options_then = _with_earlier_reading_of_instances(options)
        as_then = read(options_then, Findings(findings.progress), model_decoding=kept_decoding)
        if _holds_all_of(resumed, as_then):
            labeled, options = as_then, options_then
    if not labeled.splits.get("train"):
        raise errors.InputError(
            f"{root} has no labels to train on: the names of its folders, subsets or lists set "
            "them all aside. Add a train split, or set dataset.splits = 'ignore' to use these."
        )
    split = splitting.split(labeled, options, findings, fold_count, earlier, resumed)
    dataset, splits, decoding = labeled.dataset, split.parts, labeled.decoding
    if kept_decoding is None:
        # Splitting needs decoded images, but those that are held out must not set the scale.
        paths = [item.record.image for item in splits["train"]]
        headers = [labeled.survey[path] for path in paths if path in labeled.survey]
        decoding = image_scaling.choose(headers, options)
        if decoding != labeled.decoding:
            again = read(options, Findings(findings.progress), model_decoding=decoding)
            splits = _as_read_again(splits, again)
        image_scaling.describe(decoding, headers, options, findings)
    image_scaling.warn([item for items in splits.values() for item in items], decoding, findings)
    if "test" in splits and not splitting.has_drawn_pixels(splits["test"]):
        findings.warnings.append("Every test pixel is void, so the test split is not scored.")
        del splits["test"]
    train = [item.record for item in splits["train"]]
    if split.gaps and not split.folds:  # Its val was cut from the same folder.
        train = [record.as_drawn() for record in train]
    is_sparse = resumed.is_sparse if resumed else _is_sparse(train)
    classes = merging.with_things(labeled.classes, train, options)
    side = statistics.median_low(min(record.size) for record in train)
    if earlier and options.working_size in ("auto", earlier.working_size):
        working_size, kept_side = earlier.working_size, earlier.typical_side
        side = earlier.typical_side
    else:
        working_size, kept_side = _working_size(options, side, findings), None

    scored = _scored_images(splits, bool(split.folds))
    reader = unlabeled.FrameReader(scored, working_size, side, decoding, findings)
    stills = [sample for sample in dataset.splits["train"] if not sample.label]
    selection = unlabeled.select(
        stills, [*dataset.unlabeled, *sources], unlabeled_options, findings
    )
    # A run under way keeps its frames with its folds, as its teachers may have labelled them.
    kept_frames = set(resumed.digests("unlabeled").values()) if resumed else set()
    decoded = selection if decode_video else selection._replace(clips=[])

    def shrunk(record: records.Record) -> records.Record:
        return inspection.at_working_size(record, working_size, decoding) if shrink else record

    results = parallel.apply(shrunk, train, "Caching train", findings.progress)
    for index, result in enumerate(results):
        if isinstance(result, errors.InputError):
            raise result
        train[index] = result
    data = records.Data(
        classes=classes,
        working_size=working_size,
        upright=options.upright,
        bands=decoding.bands,
        value_range=decoding.value_range,
        train=train,
        val=[item.record for item in splits.get("val", ())],
        test=[item.record for item in splits.get("test", ())],
        void_mask=_void_mask(root, unlabeled_options),
        unlabeled=reader.read(decoded, kept_frames),
        side=kept_side,
        gaps=split.gaps if any(split.gaps) else (),
        val_fraction=split.val_fraction,
        inherited_pictures=resumed.inherited_pictures if resumed else (),
        is_sparse=is_sparse,
    )
    unused = {
        name: len(dataset.samples(name)) - len(dataset.labeled(name)) for name in ("val", "test")
    }
    _warn_about_images(splits, unused, options, findings)
    if not data.val and (fold_count != 0 or options.folds):
        findings.training_blockers.append(
            f"{root} has too few labelled images, copies apart, to hold one out for validation. "
            "Label more."
        )
    _check_class_pixels(root, data, bool(split.folds), findings)
    sided = sides.sided_classes(data.class_names)
    if sided:
        findings.notes.append(
            f"Images are not mirrored, as that would confuse {errors.short_list(sided)} with the "
            "other side. To mirror them anyway, set augment.flip = True."
        )
    pending_frames = selection.frame_count - decoded.frame_count
    return Prepared(data, labeled.formats, unused, pending_frames, split.folds)


def _is_sparse(train: Sequence[records.Record]) -> bool:
    shares = [sum(each.as_drawn().pixels) / (each.size[0] * each.size[1]) for each in train]
    return statistics.median_low(shares) < _SPARSE_SHARE


def _holds_all_of(stored: records.Data, labeled: Labeled) -> bool:
    """Whether every labelled image of a run has been read as the run had it."""
    current = [item.record for items in labeled.splits.values() for item in items]
    known = {key for record in current for key in (record.digest, record.source) if key}
    return all(
        not known.isdisjoint([record.digest, record.source])
        for record in (*stored.train, *stored.val, *stored.test)
    )


def _with_earlier_reading_of_instances(options: DatasetOptions) -> DatasetOptions:
    earlier = migrations.EARLIER_READING_OF_INSTANCES
    unset: Dict = {name: earlier[name] for name in earlier if getattr(options, name) is None}
    return dataclasses.replace(options, **unset)


def _as_read_again(splits: Splits, labeled: Labeled) -> Splits:
    """Returns the same splits, of the images as `labeled` has decoded them."""
    items = (item for part in labeled.splits.values() for item in part)
    by_file = {(item.record.name, item.record.image): item for item in items}
    return {
        name: [by_file.get((item.record.name, item.record.image), item) for item in part]
        for name, part in splits.items()
    }


def _scored_images(splits: Splits, has_folds: bool) -> Sequence[Tuple[str, inspection.Inspected]]:
    """Lists the images that some model is scored on, each with a word for what it is."""
    kinds = {"val": "val", "test": "test"}
    if has_folds:
        kinds.update(val=unlabeled.IN_A_FOLD, train=unlabeled.IN_A_FOLD)
    return [(kind, item) for name, kind in kinds.items() for item in splits.get(name, ())]


def _working_size(options: DatasetOptions, side: int, findings: Findings) -> Optional[int]:
    if not isinstance(options.working_size, str):
        return options.working_size
    if side > LARGEST_AUTO_SIZE:
        findings.notes.append(
            f"The images' shorter side of {side} pixels is shrunk to {LARGEST_AUTO_SIZE} for the "
            "network. For fine detail, raise dataset.working_size, or set it to None."
        )
    return min(side, LARGEST_AUTO_SIZE)


def _void_mask(root: Path, options: UnlabeledOptions) -> Optional[records.Record]:
    if options.void_mask is None:
        return None
    path = errors.existing_path(root / Path(options.void_mask).expanduser(), "unlabeled.void_mask")
    covered = masks.read_void_mask(path)
    if covered.all() or not covered.any():
        raise errors.InputError(
            f"{path} would cover nothing or everything. Draw it white where frames are void, and "
            "black elsewhere."
        )
    return inspection.inspect_image("void mask", path, Decoding(value_range=FULL_16_BITS)).record


def _warn_about_images(
    splits: Splits, unused: Dict[str, int], options: DatasetOptions, findings: Findings
) -> None:
    items = [item for part in splits.values() for item in part]
    turned = [item.record.name for item in items if item.has_exif_rotation]
    if turned and options.upright:
        findings.warnings.append(
            f"Labelled photos turned upright by their EXIF tag: "
            f"{errors.counted_list(turned)}. If their overlays in `check` are askew, set "
            "dataset.exif = 'ignore'."
        )
    stacks = [item.record.name for item in items if item.page_count > 1]
    if stacks:
        findings.warnings.append(
            f"Stacks with one label, of which only the first page is used: "
            f"{errors.counted_list(stacks)}. To use every page, give each a stack of masks."
        )
    for split, count in unused.items():
        if count:
            findings.warnings.append(
                f"Images in {split} that have no label, and are not used: {count}."
            )


def _check_class_pixels(
    root: Path, data: records.Data, has_folds: bool, findings: Findings
) -> None:
    train, val = data.class_pixels("train"), data.class_pixels("val")
    for split, pixels in (("train", train), ("val", val)):
        if getattr(data, split) and not pixels.any():
            findings.training_blockers.append(
                f"Every pixel in the {split} split of {root} is void. Check the masks and "
                "dataset.ignore."
            )
    if has_folds:  # Every label is trained on, and scored by a fold model.
        train = val = train + val
    is_rare = (train > 0) & (train < _RARE_SHARE * train.sum())
    is_unscored = (train > 0) & (val == 0) & bool(data.val)
    for applies, message in (
        (train == 0, "Classes with no pixels in train, which cannot be learned"),
        (is_rare, "Rare classes, under 0.1% of the train pixels"),
        (is_unscored, "Classes with no pixels in val, which cannot be scored"),
    ):
        names = list(itertools.compress(data.class_names, applies))
        if names:
            findings.warnings.append(f"{message}: {errors.short_list(names, 12)}.")
