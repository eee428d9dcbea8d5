"""Goes through the inputs of `predict`: checks them all, and then does what is not done."""

import contextlib
import dataclasses
import itertools
import os
import uuid
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple, Union

from naive_student.base import errors, files, output_folders
from naive_student.estimators.inference import engines, export
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.prediction import (
    catalog,
    clips,
    input_files,
    live_job,
    output_layout,
    tables,
    video_files,
)
from naive_student.experiments.prediction.journal import Input, Picture
from naive_student.experiments.prediction.output_layout import Layout, PredictedFrame
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import frames, images, live
from naive_student.input_fns.writers.base import Row

_OF_OVERLAYS, _OF_VIDEOS = ("overlay", "overlay_size"), ("steady", "track", "track_class", "line")
_VERSION = 2  # Of the outputs and the rows. Inputs that were done under another are done again.


class FilePredictor(NamedTuple):
    """A model, and what to do with its predictions."""

    predictor: Predictor
    layout: Layout
    options: clips.Options
    console: Console

    @property
    def has_masks(self) -> bool:
        """Whether the model labels pixels."""
        return self.predictor.output_type.HAS_MASK

    def writes_pictures(self, file: input_files.InputFile) -> bool:
        """Whether each picture of a file gets files of its own."""
        return (self.options.frame_labels and self.has_masks) or not frames.is_video(file.path)


def predict(
    model: models.Choice,
    source: Union[Path, live.Source],
    output_dir: Path,
    options: clips.Options,
    console: Console,
) -> Dict[str, Any]:
    """Does what `api.predict` does. A file that cannot be read does not stop the others."""
    saved_model = model.saved_model()
    runtime.keep_freed_memory()
    predictor, findings = models.load(saved_model, model.precision, console), Findings()
    has_masks, data_format = predictor.output_type.HAS_MASK, options.format
    options.tracked_ids(predictor)
    if isinstance(source, live.Source):
        return live_job.predict(predictor, source, output_dir, options, console)
    if data_format and not has_masks:
        raise errors.InputError(
            f"--format is for masks and polygons, and {model.path} gives one class for each "
            "image. Leave it out, and read predictions.csv."
        )

    outputs = output_folders.OutputFolder(output_dir)
    with outputs.locked(console.say):
        layout = _layout(outputs, options, predictor)
        frame_labels = options.frame_labels or layout.IS_DATA_SET
        file_predictor = FilePredictor(
            predictor, layout, options._replace(frame_labels=frame_labels), console
        )
        job = Job(file_predictor, _model_digest(saved_model, predictor))
        try:
            inputs = input_files.find(source, output_dir, frame_labels or not has_masks, findings)
            if options.tracked_ids(predictor) and not any(
                frames.is_video(each.path) for each in inputs
            ):
                raise errors.InputError(
                    f"--track and --line are for video, and {source} has none. Leave them out."
                )
            if data_format:
                output_layout.check_holds_none(output_dir, (each.path for each in inputs))
            job.plan(inputs, findings)
        finally:
            console.show(findings)
        job.run(findings)
    console.end_progress()
    console.say(
        f"Predicted {job.predicted + job.skipped} of {len(inputs)} files into {output_dir}."
    )
    if job.skipped:
        console.say(f"Already done, and so skipped: {job.skipped}.")
    kept = sorted({name for names in job.catalog.kept.values() for name in names})
    if isinstance(layout, output_layout.PrelabelFolder):
        if kept:
            console.say(f"Corrected, and so kept: {errors.counted_list(kept)}.")
        console.say(f"{layout.how_to_open} Once corrected, they are a --data_dir for `train`.")
    else:  # Whoever reads these files would take them for the model's answer.
        findings.problems += [output_folders.Conflict(output_dir / name).text for name in kept]
    findings.raise_problems()
    return {
        "output_dir": str(output_dir),
        "predicted": job.predicted,
        "skipped": job.skipped,
        "kept": kept,
    }


def _layout(
    outputs: output_folders.OutputFolder, options: clips.Options, predictor: Predictor
) -> output_layout.Layout:
    """Refuses a folder that holds something else."""
    metadata, data_format = predictor.metadata, options.format
    if (outputs.path / output_layout.LIVE_MARKER).exists():
        raise errors.InputError(
            f"--output_dir: {outputs.path} holds the predictions of a live input. Choose another."
        )
    if not data_format:
        return output_layout.PlainLayout(outputs, predictor, options)
    output_layout.check_usable_for_data_set(outputs.path, data_format)
    return output_layout.PrelabelFolder(outputs, data_format, metadata.classes, metadata.decoding)


def _model_digest(saved_model: Path, predictor: Predictor) -> str:
    """Covers the precision too, so that another one makes the outputs again."""
    digest, arithmetic = export.digest(saved_model), predictor.engine.arithmetic
    return digest if arithmetic == engines.TENSORFLOW else files.digest_of(digest, arithmetic)


class _Task(NamedTuple):
    """An input, with the record that it is to get and the `Picture.origin` of its pictures."""

    file: input_files.InputFile
    record: Input
    origin: str


class Job:
    """One `predict` command's work, in a folder that is locked.

    Attributes:
      predicted: How many files it has predicted on.
      skipped: How many it has found done.
      catalog: What the folder holds.
    """

    def __init__(self, predictor: FilePredictor, model_digest: str) -> None:
        self.predicted = self.skipped = 0
        self.catalog = catalog.Catalog(predictor.layout, predictor.has_masks)
        self._predictor, self._model_digest = predictor, model_digest
        self._layout, self._console = predictor.layout, predictor.console
        self._journal = self.catalog.journal
        self._tasks: List[_Task] = []
        self._pending: List[_Task] = []  # Those that are not done.
        self._others: List[Input] = []  # The folder's inputs that are not this command's.
        self._is_anew = False  # Whether all earlier outputs must go, as their classes differ.

    def plan(self, inputs: Sequence[input_files.InputFile], findings: Findings) -> None:
        """Finds what is to be done, and raises InputError if that would harm the user's work."""
        records: Dict[input_files.InputFile, Input] = {}
        for done, file in enumerate(inputs, 1):
            with findings.collecting():
                records[file] = self._new_record(file)
            self._console.progress("Checking what is done", done, len(inputs))
        self._match(records)
        self._name(records, findings)
        self._tasks = [self._task(file, record) for file, record in records.items()]
        earlier_classes = self._layout.earlier_classes()
        self._is_anew = list(earlier_classes or self._layout.classes) != list(self._layout.classes)
        if self._is_anew:
            self._check_all_is_replaced()
        self._pending = [task for task in self._tasks if self._is_anew or not self._is_done(task)]
        if self._pending:
            self._layout.outputs.check([*self.catalog.tables, *tables.COLUMNS])

    def run(self, findings: Findings) -> None:
        """Does what `plan` found. A file that cannot be read does not stop the others."""
        self.catalog.start(self._is_anew)
        pending_keys = {task.record.key for task in self._pending}
        for task in (task for task in self._tasks if task.record.key not in pending_keys):
            self.skipped += self._is_answered(task)
            self._note_place(task)
        superseded = [
            picture
            for task in self._pending
            for picture in self._replaceable(task)
            if picture.origin != task.origin
        ]
        if superseded:
            self.catalog.withdraw(superseded)
        for done, task in enumerate(self._pending, 1):
            with findings.collecting():
                self._predict(task)
                self.predicted += self._is_answered(task)
            self._console.progress("Predicting", done, len(self._pending))
        with findings.collecting():
            self.catalog.withdraw([each for task in self._tasks for each in self._left_over(task)])

    def _new_record(self, file: input_files.InputFile) -> Input:
        folder = os.path.realpath(self._layout.outputs.path)
        path = os.path.relpath(os.path.realpath(file.path), folder)
        content = _digest(file.path)
        options, is_video = self._predictor.options, frames.is_video(file.path)
        further = (*_OF_OVERLAYS, *_OF_VIDEOS) if is_video else _OF_OVERLAYS
        settings = (
            file.name,
            (options.fps, options.frame_labels) if is_video else (),
            _VERSION,
            *((name, getattr(options, name)) for name in options.changed() if name in further),
        )
        fingerprint = files.digest_of(self._model_digest, content, *settings)[:32]
        return Input("", file.relative_path, path, content, file.name, "", fingerprint)

    def _match(self, records: Dict[input_files.InputFile, Input]) -> None:
        """Gives each input its earlier key and name. A namesake from another folder is new."""
        unmatched = dict(self._journal.inputs)

        def match_by(identity: Callable[[Input], object], among: Sequence[Input]) -> None:
            by_identity = {identity(each): each for each in among}
            for file, record in records.items():
                earlier = None if record.key else by_identity.pop(identity(record), None)
                if earlier:
                    del unmatched[earlier.key]
                    is_kept = self._layout.IS_DATA_SET or earlier.asked_name == record.asked_name
                    name = earlier.name if is_kept else ""
                    records[file] = dataclasses.replace(record, key=earlier.key, name=name)

        match_by(lambda each: (each.source, each.path), [*unmatched.values()])
        match_by(lambda each: (each.source, each.content), [*unmatched.values()])  # It has moved.
        if self._layout.IS_DATA_SET:  # It is reached through another --input.
            match_by(lambda each: each.path, [*unmatched.values()])
        match_by(lambda each: each.source, [each for each in unmatched.values() if not each.path])
        self._others = list(unmatched.values())

    def _name(self, records: Dict[input_files.InputFile, Input], findings: Findings) -> None:
        """Names the new inputs: as they ask if that is free, and else after their folders."""

        def slot(name: str, record: Input) -> Tuple[str, bool]:
            return self._layout.key(name), frames.is_video(Path(record.source))

        taken = {slot(each.name, each) for each in (*self._others, *records.values()) if each.name}
        renamed = []
        for may_rename in (False, True):
            for file, record in records.items():
                if record.name or (slot(file.name, record) in taken and not may_rename):
                    continue
                folder = Path(os.path.abspath(file.path)).parents[file.relative_path.count("/")]
                in_folder = f"{folder.name or 'input'}__{file.name}"
                names = itertools.chain([file.name], catalog.numbered(in_folder))
                name = next(name for name in names if slot(name, record) not in taken)
                taken.add(slot(name, record))
                key = record.key or uuid.uuid4().hex[:12]
                records[file] = dataclasses.replace(record, key=key, name=name)
                renamed += [f"{file.path} is {self._layout.stem(name)}"] if may_rename else []
        if renamed:
            findings.notes.append(
                f"Names that the output already has are changed: {errors.short_list(renamed)}."
            )

    def _task(self, file: input_files.InputFile, record: Input) -> _Task:
        # Only in a data set does a frame have one name at every --fps.
        is_counted = frames.is_video(file.path) and not self._layout.IS_DATA_SET
        origin = files.digest_of(
            record.content, record.name, is_counted and self._predictor.options.fps
        )
        return _Task(file, record, origin[:32])

    def _is_done(self, task: _Task) -> bool:
        earlier = self._journal.inputs.get(task.record.key)
        if earlier is None or earlier.fingerprint != task.record.fingerprint:
            return False
        return self.catalog.is_whole(earlier)

    def _is_answered(self, task: _Task) -> bool:
        """Outside a data set, a corrected file stands where the model's answer should."""
        return self._layout.IS_DATA_SET or not self.catalog.kept[task.record.key]

    def _check_all_is_replaced(self) -> None:
        """One folder has one list of classes, so another must leave no earlier label behind."""
        outputs = self._layout.outputs
        edited = outputs.edited(self._layout.present_files())
        if edited or self._others:
            staying = edited or [each.source for each in self._others]
            raise errors.InputError(
                f"--output_dir: {outputs.path} holds the labels of a model with other classes, and "
                f"{'some have been edited' if edited else 'some are of other inputs'} "
                f"({errors.short_list(staying)}). Choose another --output_dir."
            )

    def _note_place(self, task: _Task) -> None:
        """Records where a skipped input is, so that a later namesake is told from it."""
        earlier, new = self._journal.inputs[task.record.key], task.record
        if (earlier.source, earlier.path) != (new.source, new.path):
            place = {"source": new.source, "path": new.path, "content": new.content}
            self._journal.add(dataclasses.replace(earlier, **place))

    def _replaceable(self, task: _Task) -> List[Picture]:
        """Returns those of an input's earlier pictures that this command's take the place of."""
        if not self._predictor.writes_pictures(task.file):
            return []  # Frames' labels stay where none are asked for this time.
        # A picture of unknown origin may be a namesake's, whose label is being corrected in a tool.
        pictures = self.catalog.pictures_of(task.record.key)
        return [each for each in pictures if each.origin or not self._layout.IS_DATA_SET]

    def _left_over(self, task: _Task) -> List[Picture]:
        """Returns what a finished input gives no more, such as frames after a lower --fps."""
        record = self._journal.inputs[task.record.key]
        given = set(record.pictures)
        pictures = self._replaceable(task) if record.fingerprint else []
        return [picture for picture in pictures if picture.name not in given]

    def _predict(self, task: _Task) -> None:
        (file, record, _), (predictor, _, options, _) = task, self._predictor
        is_video, overlay = frames.is_video(file.path), None
        if is_video and options.overlay and not self._layout.IS_DATA_SET:
            overlay = f"{output_layout.OVERLAYS}/{record.name}.mp4"
        earlier = self._journal.inputs.get(record.key)
        if earlier and earlier.overlay and earlier.overlay != overlay:
            with contextlib.suppress(output_folders.Conflict):
                self._layout.outputs.write({earlier.overlay: None})
        is_tracked = is_video and bool(options.tracked_ids(predictor))
        begun = dataclasses.replace(record, fingerprint="", overlay=overlay, is_tracked=is_tracked)
        self._journal.add(begun)
        title = file.relative_path if record.name == file.name else record.name
        video_job = video_files.VideoJob(
            file.path,
            title,
            record.fingerprint,
            overlay,
            self._layout.IS_DATA_SET,
            predictor,
            options,
            self._layout.outputs,
            self._console,
        )
        names, rows = video_job.pictures, video_job.rows

        def take(
            frame: frames.Frame, prediction: Prediction, number: int
        ) -> Tuple[List[str], List[Row]]:
            return self._take(task, PredictedFrame(frame, prediction), number)

        try:
            if is_video:
                video_job.run(take)
            for frame in (
                ()
                if is_video
                else frames.read(file.path, predictor.metadata.decoding, warn=self._console.warn)
            ):
                own_names, own_rows = self._take(
                    task, PredictedFrame.by(predictor, frame), frame.number
                )
                names += own_names
                rows += own_rows
                if frame.number is not None:
                    self._console.progress(
                        file.path.name, frame.number + 1, images.page_count(file.path)
                    )
            begun = dataclasses.replace(begun, fingerprint=record.fingerprint)
        except MemoryError:
            raise errors.InputError(
                f"{file.path} is too large for the memory that is left. Cut it into pieces, or "
                "allow more memory."
            ) from None
        finally:  # The frames before a video breaks off are good.
            self._journal.add(dataclasses.replace(begun, pictures=names, rows=rows))

    def _take(
        self, task: _Task, frame: PredictedFrame, number: Optional[int]
    ) -> Tuple[List[str], List[Row]]:
        """Writes a picture, and returns its name and rows. A file's only one has no number."""
        file, record, origin = task
        name, asked, title = (
            each if number is None else input_files.frame_name(each, number)
            for each in (record.name, file.name, file.relative_path)
        )
        names, rows = [], []
        if self._predictor.writes_pictures(file):
            place = (number or 0) if frame.seconds is None else frame.seconds
            name = self.catalog.add(record.key, origin, name, place, frame)
            names.append(name)
        if self._layout.key(name) != self._layout.key(asked):
            title = name + (file.path.suffix if number is None else "")
        if self._predictor.has_masks:
            rows.append(output_layout.measure_areas(title, frame, self._layout.classes))
        return names, rows + self._layout.summary(name, frame)


def _digest(path: Path) -> str:
    try:
        path.stat()
        if not path.is_file():  # Reading a pipe might never end.
            raise errors.InputError(f"{path} is not a regular file. Replace or remove it.")
        with contextlib.suppress(OSError):  # It uses the cache, which `predict` can do without.
            return files.digest_input(path)
        return files.digest_files([path])
    except OSError as error:
        raise errors.InputError(
            f"{path} cannot be read ({error.strerror}). Replace or remove it."
        ) from error
