"""Keeps each label in an output folder with its picture, through any commands, edits and kills.

- A name belongs to one picture for as long as any of its files is there.
- If the user has changed one of a picture's files, all of them stay as they are.
- A picture leaves the folder's index before its files are deleted.
"""

import collections
import contextlib
import itertools
import os
from pathlib import PurePosixPath
from typing import Dict, Iterator, List, Optional, Sequence, Set

from naive_student.base import errors
from naive_student.base.output_folders import Files
from naive_student.experiments.prediction import journal, output_layout, tables
from naive_student.experiments.prediction.journal import Input, Journal, Picture
from naive_student.experiments.prediction.output_layout import (
    AREAS,
    AREAS_KEY,
    Layout,
    PredictedFrame,
)
from naive_student.input_fns.labels import prelabel_manifest
from naive_student.input_fns.media import images
from naive_student.input_fns.preparation import prelabels
from naive_student.input_fns.writers import predictions
from naive_student.input_fns.writers.base import Row


def numbered(name: str) -> Iterator[str]:
    """Yields a name, and then name_2, name_3 and so on."""
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


class Catalog:
    """What a locked output folder holds. Opening it writes nothing.

    Attributes:
      journal: The inputs and pictures, without those whose files the user has deleted.
      tables: The files that cover all inputs.
      kept: By an input's key, the user's files that were found in place of its outputs.
    """

    def __init__(self, layout: Layout, has_areas: bool) -> None:
        self.journal = Journal(layout.outputs.path)
        self.tables = [*layout.index_files, *([AREAS] if has_areas else [])]
        self.kept: Dict[str, Set[str]] = collections.defaultdict(set)
        self._layout, self._outputs = layout, layout.outputs
        self._is_journal_outdated = self._forget_deleted()
        self._names_by_input: Dict[str, Dict[float, Set[str]]] = {}
        self._taken: Set[str] = set()
        for picture in self.journal.pictures.values():
            self._enter(picture)
        self._foreign: Set[str] = set()  # The keys of files that no command wrote.
        self._loose: Dict[str, Picture] = {}  # By their pixels.
        if layout.IS_DATA_SET:
            self._survey_other_files()

    def pictures_of(self, key: str) -> List[Picture]:
        """Returns all that an input has given, by any command."""
        names = itertools.chain(*self._names_by_input.get(key, {}).values())
        return [self.journal.pictures[name] for name in sorted(names)]

    def is_whole(self, done: Input) -> bool:
        """Whether all outputs of an input are there, as written or as corrected."""
        pictures = [self.journal.pictures.get(name) for name in done.pictures]
        edits = self._outputs.edited([done.overlay] if done.overlay else [])
        for picture in pictures:
            if picture is None or picture.input != done.key:
                return False
            own_edits = self._edits(picture)
            if not all(map(self._exists, picture.files[: 1 if own_edits else None])):
                return False
            edits += own_edits[:1]
        self.kept[done.key].update(edits)
        return not done.overlay or self._exists(done.overlay)

    def add(self, key: str, origin: str, name: str, place: float, frame: PredictedFrame) -> str:
        """Writes a picture's files, unless the user has worked on them.

        Args:
          key: That of its input.
          origin: As in `Picture`, like `place`.
          name: The one that it gets if it is new, and no other picture has it.
          place: Its time or page.
          frame: Its pixels, and the prediction.

        Returns:
          Its name.
        """
        earlier = self._find(key, origin, place, frame)
        if earlier:
            name, old_files = earlier.name, earlier.files
        else:
            if name in self.journal.pictures and not self._layout.IS_DATA_SET:
                self.kept[key].update(self._edits(self.journal.pictures[name])[:1])
            free = (each for each in numbered(name) if self._layout.key(each) not in self._taken)
            name, old_files = self._layout.stem(next(free)), []
        contents, rows = self._layout.files_of(name, frame)
        if not contents:
            return name
        picture = Picture(name, key, origin, place, frame.digest, list(contents), rows)
        edits = self._edits(earlier or picture)
        if edits:
            self.kept[key].add(edits[0])
            if earlier and self._layout.IS_DATA_SET:
                self._keep(earlier, picture, contents)
            return name
        self.journal.add(picture)
        self._enter(picture)
        stale = dict.fromkeys(path for path in old_files if path not in contents)
        digests = self._outputs.write({**stale, **contents}, durable=False)
        self._layout.note_written(name, frame, digests)
        return name

    def withdraw(self, pictures: Sequence[Picture]) -> None:
        """Deletes those pictures that nobody has worked on, and brings the tables up to date."""
        # A tool's export, or a corrected index, may hold the label of any picture.
        if self._foreign or self._outputs.edited(self._layout.index_files):
            pictures = []
        pictures = [picture for picture in pictures if not self._edits(picture)]
        for picture in pictures:
            del self.journal.pictures[picture.name]
            self._names_by_input[picture.input][picture.place].remove(picture.name)
            self._taken.discard(self._layout.key(picture.name))
        self._write_tables()
        for picture in pictures:
            self._outputs.write(dict.fromkeys(picture.files))
        if pictures:
            self.journal.rewrite()

    def start(self, anew: bool) -> None:
        """Prepares the folder for writing. `anew` deletes all earlier outputs."""
        self._layout.take_over(journal.FILE)
        if anew:
            self._layout.clear()
            self.journal.inputs, self.journal.pictures = {}, {}
            self._names_by_input, self._taken, self._loose = {}, set(), {}
        if anew or self._is_journal_outdated:
            self.journal.rewrite()
        self._layout.start()

    def _find(
        self, key: str, origin: str, place: float, frame: PredictedFrame
    ) -> Optional[Picture]:
        """Returns the same picture, if an earlier command has written it."""
        for name in sorted(self._names_by_input.get(key, {}).get(place, ())):
            picture = self.journal.pictures[name]
            if picture.origin == origin or picture.pixels in ("", frame.digest):
                return picture
        return self._loose.pop(frame.digest, None) if self._loose else None

    def _keep(self, earlier: Picture, new: Picture, contents: Files) -> None:
        """Records a corrected picture as this input's, and puts it back if only it is missing."""
        if earlier.name not in self.journal.pictures:
            self.journal.add(new)
            self._enter(new)
        image = new.files[0]
        if image == earlier.files[0] and not self._exists(image):
            self._outputs.write({image: contents[image]}, durable=False)

    def _edits(self, picture: Picture) -> List[str]:
        """Returns the files that show that somebody has worked on a picture."""
        is_labelled_beside = self._foreign and self._layout.key(picture.name) in self._foreign
        return self._outputs.edited(picture.files) or (picture.files if is_labelled_beside else [])

    def _exists(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self._outputs.path, name))

    def _enter(self, picture: Picture) -> None:
        places = self._names_by_input.setdefault(picture.input, {})
        places.setdefault(picture.place, set()).add(picture.name)
        self._taken.add(self._layout.key(picture.name))

    def _forget_deleted(self) -> bool:
        """Drops the records of which no file is left, and returns whether there were any."""
        inputs, pictures = self.journal.inputs, self.journal.pictures
        gone = [name for name, each in pictures.items() if not any(map(self._exists, each.files))]
        for name in gone:
            del pictures[name]
        in_use = {picture.input for picture in pictures.values()}
        has_table = self._exists(AREAS) or self._exists(predictions.TABLE)

        def has_output(done: Input) -> bool:
            if done.overlay:
                return self._exists(done.overlay)
            return has_table and bool(done.rows) and not done.pictures  # It has only rows.

        unused = [key for key, each in inputs.items() if not (key in in_use or has_output(each))]
        for key in unused:
            del inputs[key]
        return bool(gone or unused)

    def _survey_other_files(self) -> None:
        """Finds a data set's files that the journal does not list.

        They are the user's, or else frames of a video that an earlier release did not finish.
        """
        listed = {name for picture in self.journal.pictures.values() for name in picture.files}
        by_stem: Dict[str, List[str]] = collections.defaultdict(list)
        for name in self._layout.present_files():
            if name not in listed:
                by_stem[PurePosixPath(name).stem].append(name)
        for stem, names in by_stem.items():
            if not all(map(self._outputs.has_written, names)):
                self._foreign.add(self._layout.key(stem))
            if any(name.count("/") and name not in self.tables for name in names):
                self._taken.add(self._layout.key(stem))
            names.sort(key=lambda name: name.endswith(".json"))
            image = names[0]
            is_picture = image.startswith(f"{prelabel_manifest.IMAGES}/")
            if is_picture and self._outputs.has_written(image):
                with contextlib.suppress(errors.InputError):
                    pixels = prelabels.image_digest(images.read(self._outputs.path / image))
                    self._loose[pixels] = Picture(stem, "", "", 0, pixels, names, [])

    def _write_tables(self) -> None:
        rows: List[Row] = []
        classes = self._layout.classes
        # An earlier release let models with other classes write into one folder.
        inputs = [
            each
            for each in self.journal.inputs.values()
            if all(len(row.get(AREAS_KEY, classes)) == len(classes) for row in each.rows)
        ]
        for each in sorted(inputs, key=lambda each: each.source.split("/")):
            rows += each.rows
            for picture in sorted(self.pictures_of(each.key), key=lambda picture: picture.place):
                rows += picture.rows if self._exists(picture.files[0]) else []
        contents = self._layout.index(
            [row for row in rows if not {AREAS_KEY, tables.TABLE} & set(row)]
        )
        if not self._layout.IS_DATA_SET:
            contents.update(self._tables_of_videos(inputs, rows))
        if AREAS in self.tables:
            measured = [row for row in rows if AREAS_KEY in row]
            contents[AREAS] = output_layout.areas_as_csv(measured, classes)
        self._layout.write_each(contents)

    def _tables_of_videos(self, inputs: Sequence[Input], rows: Sequence[Row]) -> Files:
        """Returns the tracks, the counts and the chart, and None for those that are no more."""
        earlier = [*tables.COLUMNS, *self._outputs.names_below(tables.MOT), tables.CHART]
        edited = self._outputs.edited(earlier)
        contents: Files = {
            name: None for name in earlier if self._exists(name) and name not in edited
        }
        timelines = []
        for each in inputs:
            timeline = tables.Timeline(each.source, self._layout.classes)
            points = [point for point in map(output_layout.timed_areas, each.rows) if point]
            for point in points:
                timeline.add_areas(*point)
            timeline.add_crossings(each.rows)
            timelines += [timeline] if points else []
            if each.is_tracked:
                contents[f"{tables.MOT}/{each.name}.txt"] = tables.as_mot(each.rows)
        if any(each.is_tracked for each in inputs):
            contents[tables.TRACKS] = tables.as_csv(rows, tables.TRACKS)
        if tables.cells_of(rows, tables.COUNTS):
            for name in (tables.COUNTS, tables.CROSSINGS):
                contents[name] = tables.as_csv(rows, name)
        if timelines:
            contents[tables.CHART] = tables.as_chart(timelines)
        return contents
