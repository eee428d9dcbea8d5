"""Decides what the values in a data set's mask files mean, from all of the masks together.

`mask_values.weighing` has the rule. This module applies it to each kind of label.
"""

import collections
import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np
from scipy import ndimage

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import masks
from naive_student.input_fns.labels.mask_values import census, mask_files, messages, readings
from naive_student.input_fns.labels.mask_values.readings import Candidate, Masks, Question
from naive_student.input_fns.options import DatasetOptions

_LAYER_SETTINGS = ("ids", "colors", "binary", "alpha")  # Those that apply to one class's file.
_WITH_INSTANCES = masks.MaskFileWithInstances, masks.InstanceMaskFile

_MASKS_SEARCHED_FOR_PIECES = 8
_MANY_PIECES = 1.5  # For each value, on average. An object that is partly hidden may be in two.
_SPECK = 0.02  # Of the largest piece's area.


def resolve(
    dataset: spec.DatasetSpec, options: DatasetOptions, findings: Findings
) -> spec.DatasetSpec:
    """Works out the class of every value in every mask file.

    Args:
      dataset: From a reader. Without a `mask_table`, its `MaskFile`s are left as they are.
      options: `mask_values` overrides the decision, and `binary_255` allows black and white masks.
      findings: Takes a note on the decision, and a problem for each mask that is unreadable,
        ambiguous or has unknown values.

    Returns:
      The data set with masks that can be loaded. Samples whose masks have problems are left out.

    Raises:
      InputError: If `mask_values` does not suit the classes.
    """
    labels = dataset.labels()
    names = [class_.name for class_ in dataset.classes]
    class_paths = [label.path for label in labels if isinstance(label, masks.MaskFile)]
    class_masks: Dict[Path, masks.MaskFile] = {}
    if dataset.mask_table and class_paths:
        question = _question(dataset.mask_table, names, options)
        class_masks = _read_class_masks(class_paths, question, names, options.upright, findings)
    per_class = [label for label in labels if isinstance(label, masks.MaskFilePerClass)]
    layers = _read_layers(per_class, names, options, findings)
    instance_paths = [label.instances for label in labels if isinstance(label, _WITH_INSTANCES)]
    instance_masks = census.take_all(instance_paths, findings)
    no_instance = _instance_backgrounds(instance_masks)
    counterparts = {
        label.instances: label.path
        for label in labels
        if isinstance(label, masks.MaskFileWithInstances) and label.path in class_masks
    }
    is_joined = options.split_instances is None and _are_instances_joined(
        instance_masks, no_instance, counterparts
    )
    if is_joined:
        findings.notes.append(
            "The instance masks give separate pieces one value, so each connected piece is an "
            "instance. dataset.split_instances = False keeps them as one."
        )

    def resolved(label: spec.Label) -> spec.Label:
        """Raises a KeyError for a label with a file that has a problem."""
        if isinstance(label, _WITH_INSTANCES):
            label = dataclasses.replace(
                label, no_instance=no_instance[label.instances], is_joined=is_joined
            )
        if isinstance(label, masks.MaskFile) and dataset.mask_table:
            return dataclasses.replace(label, **vars(class_masks[label.path]))
        if isinstance(label, masks.MaskFilePerClass):
            # Where masks overlap, the smaller one stays on top.
            largest_first = sorted(label.masks, key=lambda mask: (-layers[mask][0], mask[0]))
            painted = tuple((mask[0], layers[mask][1]) for mask in largest_first)
            return dataclasses.replace(label, layers=painted, upright=options.upright)
        return label

    splits: Dict[str, Tuple[spec.Sample, ...]] = {}
    for split, samples in dataset.splits.items():
        readable = []
        for sample in samples:
            with contextlib.suppress(KeyError):
                readable.append(sample._replace(label=sample.label and resolved(sample.label)))
        splits[split] = tuple(readable)
    return dataclasses.replace(dataset, splits=splits)


def _question(table: spec.MaskTable, names: Sequence[str], options: DatasetOptions) -> Question:
    setting = options.mask_values
    if setting is None or isinstance(setting, str):
        is_valid = setting != "instances" and (setting != "binary" or len(names) == 2)
        options.require("mask_values", is_valid, f"a reading for masks of {len(names)} classes")
        return Question(table, len(names), setting, options.binary_255)
    index_by_name = {"void": spec.NO_CLASS, **{name: index for index, name in enumerate(names)}}
    ids = dict.fromkeys(readings.WHITES, spec.NO_CLASS)
    errors.check_classes("dataset.mask_values", setting, index_by_name)
    for name, values in setting.items():
        ids.update(dict.fromkeys(np.ravel(values).tolist(), index_by_name[name]))
    return Question(spec.MaskTable(ids, {}, "dataset.mask_values"), len(names), "ids", False)


def _weigh(paths: Sequence[Path], question: Question, findings: Findings) -> List[Candidate]:
    stored = census.take_all(paths, findings)
    alphas: Optional[Masks] = None
    if question.setting == "alpha" or any(mask.has_varying_alpha for mask in stored.values()):
        # An opaque mask is read by its colours, unless it is filled with the others' paint.
        paints = {tuple(mask.values) for mask in stored.values() if mask.has_varying_alpha}
        in_alpha = [
            path
            for path, mask in stored.items()
            if mask.alpha_range[0] < 255 or (len(mask.values) == 1 and tuple(mask.values) in paints)
        ]
        alphas = {**stored, **census.take_all(in_alpha, findings, in_alpha=True)}
    return readings.weigh(stored, alphas, question)


def _mask_files(chosen: Candidate, upright: bool) -> Dict[Path, masks.MaskFile]:
    return {
        path: masks.MaskFile(path, entry.class_by_value, upright, chosen.masks[path].in_alpha)
        for path, entry in chosen.interpretations.items()
    }


def _read_class_masks(
    paths: Sequence[Path],
    question: Question,
    names: Sequence[str],
    upright: bool,
    findings: Findings,
) -> Dict[Path, masks.MaskFile]:
    """Returns a label for each mask that can be read."""
    best, *rivals = _weigh(paths, question, findings)
    if rivals or best.doubt:
        findings.problems.append(messages.ambiguity([best, *rivals], question, names))
        return {}
    if not best.fits:
        findings.problems += messages.explain(best, question, names)
    elif best.masks:
        messages.report_choice(best, question, names, findings)
    return _mask_files(best, upright)


def _read_layers(
    labels: Sequence[masks.MaskFilePerClass],
    names: Sequence[str],
    options: DatasetOptions,
    findings: Findings,
) -> Dict[Tuple[int, Path], Tuple[int, masks.MaskFile]]:
    """Reads each class's files as the masks of two classes: the rest, and that one.

    Returns:
      The number of marked pixels and the mask, for each class index and file that can be read.
    """
    paths_by_class = collections.defaultdict(list)
    for label in labels:
        for index, path in label.masks:
            paths_by_class[index].append(path)
    setting = next((name for name in _LAYER_SETTINGS if name == options.mask_values), None)
    table = spec.MaskTable({0: 0, 1: 1}, {}, "the class list")
    question = Question(table, 2, setting, any_levels=True)
    layers = {}
    for index, paths in sorted(paths_by_class.items()):
        best, *rivals = _weigh(paths, question, findings)
        if rivals or best.doubt:
            pair = [f"not {names[index]}", names[index]]
            findings.problems.append(messages.ambiguity([best, *rivals], question, pair))
            continue
        messages.report_rounding(best, findings)
        for path, layer in _mask_files(best, options.upright).items():
            layers[index, path] = best.class_pixels(path)[1], layer
        findings.problems += [
            messages.explain_layer(path, mask, names[index])
            for path, mask in best.masks.items()
            if path not in best.interpretations
        ]
    if labels:
        findings.notes.append(
            "Each class has masks of its own, in which what is not black marks it. Where two "
            "overlap, the smaller one wins. dataset.mask_values chooses another reading."
        )
    return layers


def _instance_backgrounds(by_path: Masks) -> Dict[Path, int]:
    """Returns the value that is no instance, for each of a data set's instance masks."""
    # A palette that was made to fit each picture has black, the background, at any index.
    black_indices = {
        path: mask.values[mask.colors.index(0)] if mask.colors.count(0) == 1 else -1
        for path, mask in by_path.items()
        if mask.kind == "palette"
    }
    if not any(0 < index < 255 for index in black_indices.values()):
        black_indices = {}
    return {path: black_indices.get(path, 0) for path in by_path}


def _are_instances_joined(
    by_path: Masks, no_instance: Mapping[Path, int], class_masks: Mapping[Path, Path]
) -> bool:
    """Whether instance masks give one value to all objects, or to all of a class.

    Args:
      by_path: All of a data set's instance masks.
      no_instance: From `_instance_backgrounds`.
      class_masks: The mask of classes that goes with each, if it is readable.
    """
    marked = {}
    for path, mask in by_path.items():
        areas = dict(zip(mask.values, mask.pixels))
        areas.pop(no_instance[path], None)
        classes = class_masks.get(path)
        if len(areas) > 1 and not (
            classes and set(areas.values()) <= set(census.take(classes).pixels)
        ):
            return False
        if areas and mask.is_exact:
            marked[path] = list(areas)
    paths = list(marked)[:: len(marked) // _MASKS_SEARCHED_FOR_PIECES + 1]
    pieces: List[int] = []
    for path in paths:
        with mask_files.decoded(path) as decoded:
            for value in marked[path]:
                inside = decoded.convert(False, functools.partial(np.equal, value))
                piece_areas = np.bincount(ndimage.label(inside, np.ones((3, 3)))[0][inside])
                pieces.append(np.count_nonzero(piece_areas > _SPECK * piece_areas.max()))
    return bool(pieces) and sum(pieces) >= _MANY_PIECES * len(pieces)
