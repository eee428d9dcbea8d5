"""Writes the chosen frames, with their pre-labels, their reasons and a contact sheet."""

import dataclasses
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student import serialization
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.prediction import output_layout
from naive_student.experiments.prediction.prelabel_folder import PrelabelFolder
from naive_student.experiments.suggestion import footage
from naive_student.experiments.suggestion.scanner import Doubt
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.formats import prelabel_manifest
from naive_student.input_fns.overview import contact_sheet
from naive_student.input_fns.preparation import parallel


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
    folder: PrelabelFolder,
    predictor: Optional[Predictor],
    decoding: Decoding,
    progress: parallel.Progress,
) -> Suggestions:
    """Replaces what the output folder holds. A `predictor` must give masks."""
    folder.take_over(output_layout.SUGGEST_MARKER)
    folder.clear()
    folder.start()
    classes = predictor.metadata.classes if predictor else ()
    rows, suggestions = [], {}
    cells: Dict[int, contact_sheet.Cell] = {}
    for frame in footage.full_frames([choice.candidate for choice in choices], decoding):
        candidate, why = choices[frame.position]
        prediction = output_layout.predict_small(predictor, frame.pixels) if predictor else None
        contents, own_rows = folder.files_of(
            frame.name, output_layout.Frame(frame.pixels, prediction, frame.original)
        )
        folder.outputs.write(contents, durable=False)
        rows += own_rows
        image = next(iter(contents))
        suggestions[frame.position] = Suggestion(str(candidate.source), frame.seconds, image, why)
        picture = contact_sheet.thumbnail(frame.pixels, prediction, classes)
        cells[frame.position] = contact_sheet.Cell(
            str(frame.position + 1), frame.name, picture, why
        )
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
