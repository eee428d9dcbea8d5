"""The `suggest` command: chooses the frames to label next, and writes them for a labelling tool."""

import json
from pathlib import Path
from typing import Iterator, List, Optional, Sequence, Tuple

import numpy as np

from naive_student import errors, files, serialization
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.cli.arguments.flags import Suggest
from naive_student.experiments.cli.commands import inputs
from naive_student.experiments.console import Console, counted
from naive_student.experiments.planning import config, runtime
from naive_student.experiments.prediction import prelabel_folder
from naive_student.experiments.store import models
from naive_student.experiments.suggestion import (
    cover,
    footage,
    known_labels,
    patch_file,
    scanner,
    suggestions,
)
from naive_student.input_fns import records
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import file_tree, prelabel_manifest
from naive_student.input_fns.media import cache
from naive_student.output_folders import OutputFolder

_SIDE = 360  # The shorter side at which frames are looked at, unless a model has its own.


def run(flags: Suggest, console: Console) -> None:
    """Runs the command."""
    sources = [errors.existing_path(path, "--input") for path in flags.input]
    data_dirs = [errors.existing_path(path, "--data_dir") for path in flags.data_dir]
    files.check_writable_folder(flags.output_dir, "--output_dir")
    # Its images would later be read with theirs.
    files.check_outside(flags.output_dir, [*sources, *data_dirs], "--output_dir")
    prelabel_folder.check_holds_none(flags.output_dir, [*sources, *data_dirs])
    outputs = OutputFolder(flags.output_dir)
    with outputs.locked(console.say):
        # An earlier output is replaced only while nobody has worked in it.
        prelabel_folder.check_usable(outputs.path, predicted_format=None)
        outputs.check(map(outputs.name_of, file_tree.scan(outputs.path)[0]))
        _suggest(flags, sources, data_dirs, outputs, console)


def _suggest(
    flags: Suggest,
    sources: Sequence[Path],
    data_dirs: Sequence[Path],
    outputs: OutputFolder,
    console: Console,
) -> None:
    if flags.round and not flags.model:
        raise errors.InputError("--round chooses within --model. Give that, or leave it out.")
    for warning in config.load(["quick.gin"], flags.gin_param).warnings:
        console.warn(warning)
    runtime.keep_freed_memory()

    # The fastest model looks at every frame, and the best one labels the few that are chosen.
    judge, run_and_round = None, None
    if flags.model:
        saved_model = models.locate(flags.model, flags.round or scanner.fastest_round(flags.model))
        judge, run_and_round = models.load(saved_model, say=console.say), models.run_of(saved_model)
    side = (judge and judge.metadata.working_size) or _SIDE
    findings = Findings()
    try:
        labeled = known_labels.find(
            data_dirs,
            run_and_round[0] if run_and_round else None,
            judge.metadata.decoding if judge else None,
            findings,
            console.progress,
        )
        candidates = footage.candidates(
            sources,
            flags.count,
            labeled.everything,
            side,
            labeled.decoding,
            findings,
            console.progress,
        )
    finally:
        inputs.show_findings(findings, console)
    in_use = [Path(item.record.image) for item in labeled.everything]
    prelabel_folder.check_holds_none(outputs.path, [*in_use, *(each.source for each in candidates)])
    covering = [item.record for item in labeled.trained_on]
    choices, candidate_count = _choose(
        candidates,
        covering,
        flags.count,
        scanner.Scanner(judge, side, console),
        labeled.decoding,
        console,
    )
    if candidate_count < flags.count:
        console.warn(
            f"The input has only {counted(candidate_count, 'frame')} to choose from. For frames "
            "that differ less, lower unlabeled.duplicate_threshold and unlabeled.leak_threshold."
        )

    labeler: Optional[Predictor] = None
    if flags.model and judge and judge.output_type.HAS_MASK:
        best = models.locate(flags.model, flags.round)
        labeler = judge if best == saved_model else models.load(best, say=console.say)
    classes = labeler.metadata.classes if labeler else labeled.classes
    folder = prelabel_folder.PrelabelFolder(outputs, flags.format, classes, labeled.decoding)
    written = suggestions.write(
        choices, candidate_count, folder, labeler, labeled.decoding, console.progress
    )
    if flags.json:
        print(json.dumps(serialization.as_json_value(written), indent=1))
        return
    console.table(["frame", "why"], [[each.image, each.reason] for each in written.frames], 2)
    console.say(
        f"Chose {len(written.frames)} of {counted(candidate_count, 'frame')}. Look at them in "
        f"{outputs.path / prelabel_manifest.CONTACT_SHEET}."
    )
    images = outputs.path / prelabel_manifest.IMAGES
    has_files_to_open = labeler or flags.format in ("labelme", "label_studio")
    console.say(folder.how_to_open if has_files_to_open else f"Label the images in {images}.")
    console.say("Then add the folder of your labels to `train`, as a further --data_dir.")


def _choose(
    candidates: Sequence[footage.Candidate],
    labeled: Sequence[records.Record],
    count: int,
    frame_scanner: scanner.Scanner,
    decoding: Decoding,
    console: Console,
) -> Tuple[List[suggestions.Choice], int]:
    """Returns the choices, and how many of the candidates show anything."""
    usable: List[Tuple[footage.Candidate, Optional[scanner.Doubt]]] = []

    def patches() -> Iterator[patch_file.Patches]:
        everything = [*(candidate.record for candidate in candidates), *labeled]
        for position, record in enumerate(everything):
            image = np.asarray(cache.read_image(Path(record.image), decoding))
            is_candidate = position < len(candidates)
            if not (is_candidate and footage.is_blank(image)):
                of_frame, doubt = frame_scanner.scan(image)
                if is_candidate:
                    usable.append((candidates[position], doubt))
                yield of_frame
            console.progress("Looking at the frames", position + 1, len(everything))

    with patch_file.written(patches()) as frames:
        if not usable:
            raise errors.InputError("--input holds only blank frames. Give other footage.")
        choose = cover.of_doubt if usable[0][1] else cover.of_variety
        picks = choose(frames, len(usable), count)
    choices = []
    for rank, (position, share) in enumerate(picks):
        candidate, doubt = usable[position]
        why = suggestions.reason(share, doubt, is_first=not (rank or labeled))
        choices.append(suggestions.Choice(candidate, why))
    return choices, len(usable)
