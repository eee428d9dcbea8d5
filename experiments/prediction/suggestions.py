"""`suggest`: chooses the frames to label next, and writes them with pre-labels and reasons."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, serialization
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.planning import config, runtime
from naive_student.experiments.prediction import candidates, cover, output_layout
from naive_student.experiments.store import models
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings, Progress
from naive_student.input_fns.labels import file_tree, prelabel_manifest
from naive_student.input_fns.media import cache
from naive_student.input_fns.preparation import contact_sheet


@dataclasses.dataclass(frozen=True)
class Suggestion:
    """A frame to label.

    Attributes:
      source: The input file.
      seconds: The frame's time in it. None for an image.
      image: The written file, within the output folder.
      reason: A sentence.
      adds_little: Whether the frames before it cover what it shows.
    """

    source: str
    seconds: Optional[float]
    image: str
    reason: str
    adds_little: bool = False


@dataclasses.dataclass(frozen=True)
class Suggestions(serialization.StoredRecord):
    """suggestions.json: the frames, the most useful first, and how many they were chosen from."""

    FORMAT = "suggestions"

    frames: List[Suggestion]
    candidates: int


class Choice(NamedTuple):
    """A candidate, and why it was chosen."""

    candidate: candidates.Candidate
    reason: str
    adds_little: bool


def suggest(
    sources: Sequence[Path],
    count: int,
    outputs: OutputFolder,
    model: Optional[models.Choice],
    data_dirs: Sequence[Path],
    data_format: str,
    bindings: Sequence[str],
    console: Console,
) -> Suggestions:
    """Does what `api.suggest` does, into a folder that is locked."""
    # An earlier output is replaced only while nobody has worked in it.
    output_layout.check_usable_for_data_set(outputs.path, predicted_format=None)
    outputs.check(map(outputs.name_of, file_tree.scan(outputs.path)[0]))
    for warning in config.load(["quick.gin"], bindings).warnings:
        console.warn(warning)
    runtime.keep_freed_memory()

    # The fastest model looks at every frame, and the best one labels the few that are chosen.
    judge, run = None, None
    if model:
        saved_model = models.locate(model.path, model.round or candidates.fastest_round(model.path))
        judge = models.load(saved_model, model.precision, console)
        run, _ = models.run_of(saved_model) or (None, None)
    side = (judge and judge.metadata.working_size) or candidates.SIDE
    findings = Findings(console.progress)
    try:
        decoding = judge.metadata.decoding if judge else None
        labeled = candidates.known_labels(data_dirs, run, decoding, findings)
        selection = candidates.sample(sources, count, findings)
        found, repeats = candidates.read(selection, labeled, side, findings)
    finally:
        console.show(findings)
    if not found:
        cause = "only what is labelled already" if repeats else "no image or video that can be read"
        raise errors.InputError(
            f"--input: {errors.short_list(map(str, sources))} holds {cause}. Give other footage."
        )
    in_use = [Path(item.record.image) for item in labeled.everything]
    output_layout.check_holds_none(outputs.path, [*in_use, *(each.source for each in found)])
    frame_scanner = candidates.Scanner(judge, side, console)
    choices, candidate_count = _choose(found, labeled, count, frame_scanner, console)
    if candidate_count < count:
        console.warn(
            f"The input has only {counted(candidate_count, 'frame')} to choose from. For frames "
            "that differ less, lower unlabeled.duplicate_threshold and unlabeled.leak_threshold."
        )

    labeler: Optional[Predictor] = None
    if model and judge and judge.output_type.HAS_MASK:
        best = model.saved_model()
        labeler = judge if best == saved_model else models.load(best, model.precision, console)
    classes = labeler.metadata.classes if labeler else labeled.classes
    folder = output_layout.PrelabelFolder(outputs, data_format, classes, labeled.decoding)
    written = _write(choices, candidate_count, folder, labeler, labeled.decoding, console.progress)
    console.table(["frame", "why"], [[each.image, each.reason] for each in written.frames], 2)
    console.say(
        f"Chose {len(written.frames)} of {counted(candidate_count, 'frame')}. Look at them in "
        f"{outputs.path / prelabel_manifest.CONTACT_SHEET}."
    )
    useful = sum(not each.adds_little for each in choices)
    if useful < len(choices):
        console.say(
            f"After {counted(useful, 'frame')}, further ones add nothing new. Label those last, if "
            "at all."
        )
    images = outputs.path / prelabel_manifest.IMAGES
    has_files_to_open = labeler or data_format in ("labelme", "label_studio")
    console.say(folder.how_to_open if has_files_to_open else f"Label the images in {images}.")
    console.say("Then add the folder of your labels to `train`, as a further --data_dir.")
    return written


def _choose(
    found: Sequence[candidates.Candidate],
    labeled: candidates.KnownLabels,
    count: int,
    frame_scanner: candidates.Scanner,
    console: Console,
) -> Tuple[List[Choice], int]:
    """Returns the choices, and how many of the candidates show anything."""
    survey = candidates.survey(found, labeled.decoding)
    usable = np.flatnonzero(~survey.is_blank)
    if not len(usable):
        raise errors.InputError("--input holds only blank frames. Give other footage.")
    to_scan = [(found[position].record, survey.weights[position]) for position in usable]
    to_scan += [(each.record, None) for each in labeled.trained_on]
    doubts: List[Optional[candidates.Doubt]] = []

    def patches() -> Iterator[cover.Patches]:
        for record, weights in to_scan:
            image = np.asarray(cache.read_image(Path(record.image), labeled.decoding))
            of_frame, doubt = frame_scanner.scan(image, weights)
            doubts.append(doubt)
            yield of_frame
            console.progress("Looking at the frames", len(doubts), len(to_scan))

    with tempfile.TemporaryFile() as stream:
        frames = cover.PatchFile(stream, patches())
        choose = cover.of_doubt if doubts[0] else cover.of_variety
        picks = choose(frames, len(usable), count, lambda at: survey.novelty(usable[at])[usable])
    choices = []
    for rank, pick in enumerate(picks):
        why = reason(pick, doubts[pick.position], is_first=not (rank or labeled.trained_on))
        choices.append(Choice(found[usable[pick.position]], why, pick.adds_little))
    return choices, len(usable)


def reason(pick: cover.Pick, doubt: Optional[candidates.Doubt], is_first: bool) -> str:
    """Explains a pick by its share. `is_first` means that nothing is labelled or chosen yet."""
    if pick.adds_little:
        return "It adds nothing new to the frames that are labelled or chosen so far."
    if doubt is None and is_first:
        return "It shows the widest range of what the footage holds."
    if doubt is None:
        return f"{pick.share:.0%} of it is rare in the frames that are labelled or chosen so far."
    text = f"It is the best example so far of {pick.share:.0%} of what the model is unsure of."
    if doubt.share >= 0.005:
        text += f" Here that is {doubt.share:.0%} of the frame, mostly '{doubt.class_name}'."
    return text


def _write(
    choices: Sequence[Choice],
    candidate_count: int,
    folder: output_layout.PrelabelFolder,
    predictor: Optional[Predictor],
    decoding: Decoding,
    progress: Progress,
) -> Suggestions:
    """Replaces what the output folder holds. A `predictor` must give masks."""
    folder.take_over(output_layout.SUGGEST_MARKER)
    folder.clear()
    folder.start()
    classes = predictor.metadata.classes if predictor else ()
    rows, suggestions = [], {}
    cells: Dict[int, contact_sheet.Cell] = {}
    chosen = [each.candidate for each in choices]
    for position, name, frame in candidates.full_frames(chosen, decoding):
        _, why, adds_little = choices[position]
        predicted = output_layout.PredictedFrame.by(predictor, frame)
        contents, own_rows = folder.files_of(name, predicted)
        folder.outputs.write(contents, durable=False)
        rows += own_rows
        image = next(iter(contents))
        suggestions[position] = Suggestion(str(frame.clip), frame.seconds, image, why, adds_little)
        picture = contact_sheet.thumbnail(frame.pixels, predicted.prediction or None, classes)
        cells[position] = contact_sheet.Cell(str(position + 1), name, picture, why)
        progress("Writing", len(rows), len(choices))
    ranked = sorted(cells)
    record = Suggestions([suggestions[position] for position in ranked], candidate_count)
    sheet = [cells[position] for position in ranked]
    folder.write_each(
        {
            **folder.index(rows),
            prelabel_manifest.CONTACT_SHEET: lambda path: contact_sheet.draw(path, sheet, classes),
            prelabel_manifest.SUGGESTIONS: lambda path: serialization.write(path, record),
        }
    )
    return record
