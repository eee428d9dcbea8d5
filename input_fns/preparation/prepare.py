"""From a data folder to checked records: the work behind `check`, which `train` does first."""

import dataclasses
import statistics
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import records, spec
from naive_student.input_fns.datasets import registry
from naive_student.input_fns.datasets.readers import class_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import masks
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import class_map, holdout, inspection, unlabeled

_LARGEST_AUTO_SIZE = 540
_RARE_SHARE = 0.001

Splits = Dict[str, List[inspection.Inspected]]


class Labeled(NamedTuple):
    """A data set's labelled images, at their own sizes."""

    dataset: spec.DatasetSpec
    classes: Tuple[spec.Class, ...]
    splits: Splits


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Data, and what a person wants to know about it.

    Attributes:
      data: The records.
      format: The reader's name.
      unused: How many val and test images have no label. Nothing reads them.
      pending_frames: Video frames that were counted but not decoded.
    """

    data: records.Data
    format: str
    unused: Dict[str, int]
    pending_frames: int = 0


def read_labeled(
    root: Path,
    options: DatasetOptions,
    findings: Findings,
    progress: inspection.Progress = inspection.no_progress,
    as_classes: Optional[Sequence[str]] = None,
) -> Labeled:
    """Reads and checks every label, and holds out a validation split if there is none.

    With `as_classes`, labels are stored with the ids that their names have in that list.
    """
    dataset = registry.read(root, options, findings)
    classes, new_ids = class_map.apply(dataset.classes, options)
    if as_classes is not None:
        new_ids = class_map.match(classes, new_ids, as_classes)
    splits: Splits = {}
    had_problems = bool(findings.problems)
    for split, samples in dataset.splits.items():
        labeled = [sample for sample in samples if sample.label]
        if not labeled and not had_problems and (split != "test" or not samples):
            findings.problems.append(
                f"The {split} split of {root} is empty: it has {len(samples)} images and no "
                "labels. "
                + (
                    "Add labelled images to it."
                    if split == "train"
                    else "Add labelled images, or remove it."
                )
            )
        splits[split] = []
        for found in inspection.each(
            lambda sample: inspection.labeled(sample, new_ids, options.upright),
            labeled,
            f"Checking {split}",
            progress,
        ):
            if isinstance(found, errors.InputError):
                findings.problems.append(found.text)
            else:
                splits[split].append(found)
    findings.raise_problems()
    if options.folds and "train" in splits:
        _take_fold(dataset, splits, options, findings)
    elif "val" not in splits and len(splits.get("train", ())) > 1:
        _cut(dataset, splits, lambda items: holdout.split(items, options.val_fraction))
        findings.notes.append(
            f"There is no validation split, so {len(splits['val'])} of the labelled images are "
            f"held out: {errors.short_list(item.record.name for item in splits['val'])}."
        )
    return Labeled(dataset, classes, splits)


def _cut(dataset: spec.DatasetSpec, splits: Splits, cut: Callable) -> None:
    whole, by_class = splits["train"], dataset.format == class_folders.NAME
    splits["train"], splits["val"] = holdout.by_class(whole, cut) if by_class else cut(whole)


def _take_fold(
    dataset: spec.DatasetSpec, splits: Splits, options: DatasetOptions, findings: Findings
) -> None:
    count, labeled = options.folds or 1, splits["train"]
    options.require("folds", count <= len(labeled), f"at most the {len(labeled)} train labels")
    unused = " The data's own val split is not used." * ("val" in splits)
    _cut(dataset, splits, lambda items: holdout.fold(items, count, options.fold))
    findings.notes.append(
        f"Fold {options.fold} of {count} holds out {len(splits['val'])} train images: "
        f"{errors.short_list(item.record.name for item in splits['val'])}.{unused}"
    )
    if holdout.clip_count(labeled) < count:
        findings.notes.append(
            "The names show fewer clips than folds, so the folds are unbroken blocks of frames."
        )


def prepare(
    root: Path,
    sources: Sequence[Path],
    findings: Findings,
    progress: inspection.Progress = inspection.no_progress,
    decode_video: bool = True,
) -> Prepared:
    """Prepares the data at `root` by the current gin settings.

    Args:
      root: The data folder.
      sources: Unlabelled images, videos and folders from outside it.
      findings: Takes every message. If it has problems, they are raised together.
      progress: Told how far each slow part is.
      decode_video: False only counts video frames, for a quick plan.
    """
    options, footage_options = DatasetOptions(), UnlabeledOptions()
    dataset, classes, splits = read_labeled(root, options, findings, progress)
    if "train" not in splits:
        raise errors.InputError(f"{root} has no train split. Add one, with labelled images.")
    if splits.get("test") and not any(any(item.record.pixels) for item in splits["test"]):
        findings.warnings.append("Every test pixel is void, so the test split is not scored.")
        del splits["test"]
    classes = class_map.with_things(classes, [item.record for item in splits["train"]], options)
    side = statistics.median_low(min(item.record.size) for item in splits["train"])
    working_size = _working_size(options, side, findings)

    scored = [(split, item) for split in ("val", "test") for item in splits.get(split, ())]
    reader = unlabeled.Reader(scored, footage_options, working_size, side, options.upright)
    stills = [sample for sample in dataset.splits["train"] if not sample.label]
    selection = unlabeled.select(stills, [*dataset.unlabeled, *sources], footage_options, findings)
    decoded = selection if decode_video else selection._replace(clips=[])

    def for_training(item: inspection.Inspected) -> records.Record:
        return inspection.at_working_size(item.record, working_size, options.upright)

    train = []
    for record in inspection.each(for_training, splits["train"], "Caching train", progress):
        if isinstance(record, errors.InputError):
            raise record
        train.append(record)
    data = records.Data(
        classes=classes,
        working_size=working_size,
        upright=options.upright,
        train=train,
        val=[item.record for item in splits.get("val", ())],
        test=[item.record for item in splits.get("test", ())],
        void_mask=_void_mask(root, footage_options),
        unlabeled=reader.read(decoded, findings, progress),
    )
    unused = {
        split: sum(not sample.label for sample in dataset.splits.get(split, ()))
        for split in ("val", "test")
    }
    _review_images(splits, unused, reader, options, findings)
    _review_classes(root, data, findings)
    return Prepared(data, dataset.format, unused, selection.frame_count - decoded.frame_count)


def _working_size(options: DatasetOptions, side: int, findings: Findings) -> Optional[int]:
    if not isinstance(options.working_size, str):
        return options.working_size
    if side > _LARGEST_AUTO_SIZE:
        findings.notes.append(
            f"The images' shorter side of {side} pixels is shrunk to {_LARGEST_AUTO_SIZE} for the "
            "network. For fine detail, raise dataset.working_size, or set it to None."
        )
    return min(side, _LARGEST_AUTO_SIZE)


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
    return inspection.image("void mask", path, upright=True).record


def _review_images(
    splits: Splits,
    unused: Dict[str, int],
    reader: unlabeled.Reader,
    options: DatasetOptions,
    findings: Findings,
) -> None:
    repeats = [(item.record.name, reader.repeated(item.thumbnail)) for item in splits["train"]]
    leaks = [f"{name} ({repeated})" for name, repeated in repeats if repeated]
    if leaks:
        findings.warnings.append(
            f"Training images that repeat a scored image: {len(leaks)}. {errors.short_list(leaks)}. "
            "Scores will read too high until one of each pair is removed."
        )
    turned = [item.record.name for items in splits.values() for item in items if item.is_turned]
    if turned and options.upright:
        findings.warnings.append(
            f"Labelled photos turned upright by their EXIF tag: {len(turned)} "
            f"({errors.short_list(turned)}). If their overlays in `check` are askew, set dataset.exif = "
            "'ignore'."
        )
    for split, count in unused.items():
        if count:
            findings.warnings.append(
                f"Images in {split} that have no label, and are not used: {count}."
            )


def _review_classes(root: Path, data: records.Data, findings: Findings) -> None:
    train, val = data.class_pixels("train"), data.class_pixels("val")
    if not data.val:
        findings.training_blockers.append(
            f"{root} has one labelled image, and training needs another to validate on. Label more."
        )
    for split, pixels in (("train", train), ("val", val)):
        if getattr(data, split) and not pixels.any():
            findings.training_blockers.append(
                f"Every pixel in the {split} split of {root} is void. Check the masks and "
                "dataset.ignore."
            )
    for chosen, message in (
        (train == 0, "Classes with no pixels in train, which cannot be learned"),
        (
            (train > 0) & (train < _RARE_SHARE * train.sum()),
            "Rare classes, under 0.1% of the train pixels",
        ),
        (
            (train > 0) & (val == 0) & bool(data.val),
            "Classes with no pixels in val, which cannot be scored",
        ),
    ):
        names = [name for name, is_chosen in zip(data.class_names, chosen) if is_chosen]
        if names:
            findings.warnings.append(f"{message}: {errors.short_list(names, 12)}.")
