"""Moves the images that a list like val.txt or a folder like val2017/ sets aside out of train."""

import collections
import csv
import dataclasses
import os
import re
from pathlib import Path
from typing import Any, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Set

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers.annotated_images import ImageFinder

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_NESTED_SUFFIXES = (".json", ".yaml", ".yml")
_SPLIT_HEADING = re.compile(
    rb"(split|\bset|subset|partition|phase)s?\b|\bis[_ ]?(val|test)", re.IGNORECASE
)
_SPLIT_KEY = re.compile(rb'"(val|test)\w*"\s*:\s*\[', re.IGNORECASE)
# fastai marks its validation images in a column of this name.
_FLAG_HEADING = re.compile(r"is[_ ]?(val|valid|validation|test)", re.IGNORECASE)
_TRUE = "true", "1", "yes"
_HOLDOUT = re.compile(r"h[eo]ld[-_ ]?out([-_ ]?(set|list|ids))?", re.IGNORECASE)
_EVALUATION = re.compile(r"(dev|eval|evaluation)([-_ ]?(set|list|ids))?", re.IGNORECASE)
_SEPARATORS = "\t;,|"
_MAX_HEADER_ROWS = 6  # A title may stand above the header.
_MAX_LINE = 2000  # What follows may be a whole mask, as run lengths.


class _List(NamedTuple):
    """What one file lists for one split. Each row is the texts of which one may name an image."""

    path: Path
    split: str
    rows: List[List[str]]


def apply(
    root: Path,
    dataset: spec.DatasetSpec,
    unread: Sequence[Path],
    options: DatasetOptions,
    findings: Findings,
) -> spec.DatasetSpec:
    """Gives a data set the splits that its reader did not find. Those that it found stand.

    Args:
      root: The data folder, or a file of annotations.
      dataset: From a built-in reader.
      unread: The files that the reader did not use, among which lists are looked for.
      options: `splits` names the lists outright, or puts every image in train.
      findings: Takes a note on what is moved.

    Raises:
      InputError: If the lists contradict each other, or name none of the images.
    """
    if options.splits == "ignore":
        return _all_in_train(dataset)
    scored = {split for split in ("val", "test") if dataset.labeled(split)}
    folder = root if root.is_dir() else root.parent
    if not isinstance(options.splits, Mapping):
        if len(scored) == 2:
            return dataset
        dataset = _moved(
            dataset, _by_folders(root, dataset, scored, options), "Their folders", findings
        )
        # A list beside a folder of its split is about that folder, whose names may repeat train's.
        settled = {*dataset.splits, *folders.split_folders(folder)} - {"train"}
        lists = [each for each in _find_lists(unread) if each.split not in settled]
    else:
        lists = [
            _List(path, split, _rows(path))
            for split, name in options.splits.items()
            for path in [errors.existing_path(folder / name, "dataset.splits")]
        ]
    if all(each.split == "train" for each in lists):
        return dataset
    paths = list(dict.fromkeys(each.path for each in lists))
    dataset = dataclasses.replace(dataset, other_files=(*dataset.other_files, *paths))
    cause = f"The lists in {errors.short_list(os.path.relpath(path, folder) for path in paths)}"
    return _moved(dataset, _by_lists(dataset, lists, findings), cause, findings)


def _splits_named_by(names: Iterable[str]) -> Dict[str, str]:
    """Adds the rarer names of splits to the usual ones. 'dev' and 'eval' need a train beside."""
    names = list(names)
    named = folders.splits_named_by(names)
    usual = set(named.values())
    for name in names:
        if _HOLDOUT.fullmatch(name):
            named[name] = "test"
        elif _EVALUATION.fullmatch(name) and "train" in usual:
            named[name] = "test" if "val" in usual else "val"
    return named


def _all_in_train(dataset: spec.DatasetSpec) -> spec.DatasetSpec:
    samples = tuple(
        sample if split == "train" else sample._replace(name=f"{split}/{sample.name}")
        for split, samples in dataset.splits.items()
        for sample in samples
    )
    return dataclasses.replace(dataset, splits={"train": samples})


def _moved(
    dataset: spec.DatasetSpec, split_by_image: Dict[Path, str], cause: str, findings: Findings
) -> spec.DatasetSpec:
    if not split_by_image:
        return dataset
    splits = {split: list(samples) for split, samples in dataset.splits.items()}
    for sample in splits.pop("train"):
        splits.setdefault(split_by_image.get(sample.image, "train"), []).append(sample)
    counts = sorted(collections.Counter(split_by_image.values()).items(), reverse=True)
    findings.notes.append(
        f"{cause} set images aside: {' and '.join(f'{n} for {split}' for split, n in counts)}. "
        "dataset.splits = 'ignore' trains on all."
    )
    return dataclasses.replace(dataset, splits={split: tuple(splits[split]) for split in splits})


def _by_folders(
    root: Path, dataset: spec.DatasetSpec, scored: Set[str], options: DatasetOptions
) -> Dict[Path, str]:
    """Returns the split of each train image that lies in a folder named for another."""
    base = root if root.is_dir() else root.parent
    train = dataset.splits.get("train", ())
    parts_by_image = {
        sample.image: sample.image.parts[len(base.parts) : -1]
        for sample in train
        if sample.image.parts[: len(base.parts)] == base.parts
    }
    names = {part for parts in parts_by_image.values() for part in parts}
    split_by_name: Dict[str, Optional[str]] = {**_splits_named_by(names)}
    if "train" in split_by_name.values():  # Beside train/, val_v2/ is no recording's name.
        split_by_name = {**{name: folders.split_named_in(name) for name in names}, **split_by_name}
    moves = {}
    for sample in train:
        named = (split_by_name.get(part) for part in parts_by_image.get(sample.image, ()))
        split = next(filter(None, named), "train")
        # People cut COCO's val2017/ into an instances_train.json and others of their own.
        file_name = sample.label.path.stem if sample.label else ""
        is_claimed = (
            dataset.format.startswith("coco") and folders.split_named_in(file_name) == "train"
        )
        if split not in ("train", *scored) and not is_claimed:
            moves[sample.image] = split
    has_yaml = any(path.suffix.lower() in (".yaml", ".yml") for path in dataset.other_files)
    is_train_named = root.is_file() or has_yaml or options.annotations
    return {} if is_train_named and (scored or len(moves) == len(train)) else moves


def _find_lists(unread: Sequence[Path]) -> List[_List]:
    """Reads the files that are named for a split, and tables and JSON files that give several."""
    paths = [path for path in unread if path.suffix.lower() in _LIST_SUFFIXES + _NESTED_SUFFIXES]
    split_by_stem = _splits_named_by({path.stem for path in paths})
    lists = []
    for path in paths:
        suffix = path.suffix.lower()
        if suffix == ".json":
            lists += _json_lists(path, split_by_stem.get(path.stem))
        elif suffix in _NESTED_SUFFIXES:
            if "split" in path.stem.lower():
                lists += _keyed_lists(path, text_files.read_yaml(path))
        elif suffix in (".csv", ".tsv") and _SPLIT_HEADING.search(text_files.peek(path, 1000)):
            lists += _table_lists(path) or _named_list(path, split_by_stem.get(path.stem))
        else:
            lists += _named_list(path, split_by_stem.get(path.stem))
    return [each for each in lists if each.rows]


def _named_list(path: Path, split: Optional[str]) -> List[_List]:
    return [_List(path, split, _rows(path))] if split else []


def _rows(path: Path) -> List[List[str]]:
    """Returns each line, whole and then in its cells and words, as it may also give a mask."""
    rows = []
    for _, line in text_files.records(path):
        line = line[:_MAX_LINE]
        if not line.startswith("#"):
            separator = next((each for each in _SEPARATORS if each in line), ",")
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            rows.append([line, *cells, line.rpartition(" ")[0], *line.split()])
    return rows


def _table_lists(path: Path) -> List[_List]:
    """Reads a table in which a column gives each image's split."""
    rows, rows_by_split = _rows(path), collections.defaultdict(list)
    words_by_row = [{text.strip() for text in row if text.strip().isalpha()} for row in rows]
    split_by_word = _splits_named_by(set().union(*words_by_row))
    for row, words in zip(rows, words_by_row):
        for split in {split_by_word[word] for word in words if word in split_by_word}:
            rows_by_split[split].append(row)
    flag_columns: Dict[str, int] = {}
    for row in rows[:_MAX_HEADER_ROWS]:
        for column, heading in enumerate(row):
            if _FLAG_HEADING.fullmatch(heading.strip()):
                flag_columns.setdefault("test" if "test" in heading.lower() else "val", column)
    for split, column in flag_columns.items():
        rows_by_split[split] += [
            row[:column] + row[column + 1 :]  # The flag 1 could be an image's name.
            for row in rows
            if column < len(row) and row[column].strip().lower() in _TRUE
        ]
    return [_List(path, split, rows) for split, rows in rows_by_split.items()]


def _json_lists(path: Path, split: Optional[str]) -> List[_List]:
    """Reads {"train": [names], "val": [names]}, or the [names] of a file named for `split`."""
    is_bare_list = split and re.match(rb'[^\w{]*\[\s*"', text_files.peek(path, 64))
    is_likely = "split" in path.stem.lower() or _SPLIT_KEY.search(text_files.peek(path, 1 << 16))
    content = text_files.read_json(path) if is_bare_list or is_likely else None
    return _keyed_lists(path, {split: content} if is_bare_list else content)


def _keyed_lists(path: Path, content: Any) -> List[_List]:
    """Takes the lists of names from a file's dictionary, if it holds one."""
    return [
        _List(path, split, [[name] for name in content[key] if isinstance(name, str)])
        for key, split in _splits_named_by(content if isinstance(content, dict) else ()).items()
        if isinstance(content[key], list)
    ]


def _by_lists(
    dataset: spec.DatasetSpec, lists: Sequence[_List], findings: Findings
) -> Dict[Path, str]:
    """Returns the split of each train image that a list names for val or test."""
    samples = dataset.samples()
    images_by_file = collections.defaultdict(set)
    for sample in samples:
        images_by_file[sample.image].add(sample.image)
        if sample.label and sample.label.path.suffix:
            images_by_file[sample.label.path].add(sample.image)
    image_finder = ImageFinder([sample.image for sample in samples])
    label_finder = ImageFinder([path for path, of in images_by_file.items() if len(of) == 1])

    def named_by(row: List[str]) -> Set[Path]:
        texts = [text.strip() for text in row if text.strip()]
        # A row's number may happen to be another image's name.
        for text in [text for text in texts if text.lower().endswith(images.SUFFIXES)] or texts:
            for name in (text, os.path.splitext(text)[0]):  # The images may have been converted.
                paths = image_finder.matches(name) or label_finder.matches(name)
                if paths:
                    return {image for path in paths for image in images_by_file[path]}
        return set()

    # A file such as eval.csv may just as well hold scores.
    lists = [
        each
        for each in lists
        if not _EVALUATION.fullmatch(each.path.stem) or any(map(named_by, each.rows))
    ]
    if all(each.split == "train" for each in lists):
        return {}
    listed: Dict[str, Set[Path]] = {split: set() for split in spec.SPLITS}
    for path, split, rows in lists:
        found = [named_by(row) for row in rows]
        listed[split].update(*found)
        # One line may be a heading.
        missing = [row[0] for row, named in zip(rows[1:], found[1:]) if not named]
        if split != "train" and rows and (missing or not any(found)):
            findings.warnings.append(
                f"{path} lists for {split} what is not among the images that are read: "
                f"{errors.short_list(missing or rows[0][:1], 3)}."
            )
    fix = "Name the lists that hold, as in dataset.splits = {'val': 'a.txt'}, or none with {}."
    names = errors.short_list(dict.fromkeys(str(each.path) for each in lists))
    if not any(listed.values()) and any(each.split != "test" for each in lists):
        raise errors.InputError(
            f"No line of {names} names an image, so it is unclear which are set aside. A list has "
            f"one file name a line. {fix}"
        )
    for split in ("val", "test"):
        has_rivals = sum(each.split == split for each in lists) > 1
        if has_rivals and listed[split] & listed["train"]:
            raise errors.InputError(
                f"The lists {names} contradict each other, as several folds do: "
                f"{min(listed[split] & listed['train']).name} is in train and in {split}. {fix}"
            )
    if listed["val"] == listed["train"]:  # As for tools that insist on both.
        listed["val"] = set()
    train = {sample.image for sample in dataset.splits.get("train", ())}
    # Val comes last, as a test image that also chose the checkpoint is no test.
    return {image: split for split in ("test", "val") for image in listed[split] & train}
