"""Writes the chosen frames, with their pre-labels, their reasons and a contact sheet."""

import dataclasses
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student import serialization
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.prediction.prelabel_folder import PrelabelFolder
from naive_student.experiments.suggestion import footage
from naive_student.experiments.suggestion.scanner import Doubt
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.formats import prelabel_manifest
from naive_student.input_fns.overview import contact_sheet
from naive_student.input_fns.preparation import parallel
from naive_student.output_folders import OutputFolder

# It marks the folder from the start, as suggestions.json comes last.
MARKER = ".naive-student-suggest"


@dataclasses.dataclass(frozen=True)
class Suggestion:
    """A frame to label.

    Attributes:
      source: The input file.
      seconds: The frame's time in it. None for an image.
      image: The written file, within the output folder.
      reason: A sentence.
    """

    source: str
    seconds: Optional[float]
    image: str
    reason: str


@dataclasses.dataclass(frozen=True)
class Suggestions(serialization.StoredRecord):
    """suggestions.json: the frames, the most useful first, and how many they were chosen from."""

    FORMAT = "suggestions"

    frames: List[Suggestion]
    candidates: int


class Choice(NamedTuple):
    """A candidate, and why it was chosen."""

    candidate: footage.Candidate
    reason: str


def reason(share: float, doubt: Optional[Doubt], is_first: bool) -> str:
    """Explains a pick by its `share`. `is_first` means that nothing is labelled or chosen yet."""
    if doubt is None and is_first:
        return "It shows the widest range of what the footage holds."
    if doubt is None:
        return f"{share:.0%} of it is rare in the frames that are labelled or chosen so far."
    text = f"It is the best example so far of {share:.0%} of what the model is unsure of."
    if doubt.share >= 0.005:
        text += f" Here that is {doubt.share:.0%} of the frame, mostly '{doubt.class_name}'."
    return text


def write(
    choices: Sequence[Choice],
    candidate_count: int,
    outputs: OutputFolder,
    folder: PrelabelFolder,
    predictor: Optional[Predictor],
    decoding: Decoding,
    progress: parallel.Progress,
) -> Suggestions:
    """Fills the output folder. A `predictor` must give masks."""
    classes = predictor.metadata.classes if predictor else ()
    rows, suggestions = [], {}
    cells: Dict[int, contact_sheet.Cell] = {}
    for frame in footage.full_frames([choice.candidate for choice in choices], decoding):
        candidate, why = choices[frame.position]
        prediction = predictor.predict(frame.pixels, labels_only=True) if predictor else None
        rows.append(folder.add(frame.name, frame.pixels, frame.original, prediction))
        image = f"{prelabel_manifest.IMAGES}/{rows[-1]['file_name']}"
        suggestions[frame.position] = Suggestion(str(candidate.source), frame.seconds, image, why)
        picture = contact_sheet.thumbnail(frame.pixels, prediction, classes)
        cells[frame.position] = contact_sheet.Cell(
            str(frame.position + 1), frame.name, picture, why
        )
        progress("Writing", len(rows), len(choices))
    folder.finish(rows)
    with outputs.replacing(outputs.path / prelabel_manifest.CONTACT_SHEET) as temporary:
        contact_sheet.draw(temporary, [cells[position] for position in sorted(cells)], classes)
    record = Suggestions([suggestions[position] for position in sorted(cells)], candidate_count)
    with outputs.replacing(outputs.path / prelabel_manifest.SUGGESTIONS) as temporary:
        serialization.write(temporary, record)
    return record
