"""Goes through the inputs of `predict`: checks them all, and then does what is not done."""

import contextlib
import dataclasses
import functools
import itertools
import os
import uuid
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple, Union

from naive_student.base import errors, files
from naive_student.base.output_folders import Conflict, OutputFolder
from naive_student.estimators.inference import engines, export
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.prediction import (
    catalog,
    clips,
    input_files,
    live_job,
    output_layout,
    tables,
)
from naive_student.experiments.prediction.journal import Input, Picture
from naive_student.experiments.prediction.output_layout import Layout, PredictedFrame
from naive_student.experiments.prediction.video_files import VideoJob, Written
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import frames, images, live

_OF_OVERLAYS, _OF_VIDEOS = ("overlay", "overlay_size"), ("steady", "track", "track_class", "line")
_VERSION = 2  # Of the outputs and the rows. Inputs that were done under another are done again.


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
    tracked_ids = options.tracked_ids(predictor)
    if isinstance(source, live.Source):
        return live_job.predict(predictor, source, output_dir, options, console)
    if data_format and not has_masks:
        raise errors.InputError(
            f"--format is for masks and polygons, and {model.path} gives one class for each "
            "image. Leave it out, and read predictions.csv."
        )

    outputs = OutputFolder(output_dir)
    with outputs.locked(console.say):
        layout = _layout(outputs, options, predictor)
        frame_labels = options.frame_labels or layout.IS_DATA_SET
        options = options._replace(frame_labels=frame_labels)
        job = Job(predictor, _model_digest(saved_model, predictor), layout, options, console)
        try:
            inputs = input_files.find(source, output_dir, frame_labels or not has_masks, findings)
            if tracked_ids and not any(frames.is_video(each.path) for each in inputs):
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
        findings.problems += [Conflict(output_dir / name).text for name in kept]
    findings.raise_problems()
    return {
        "output_dir": str(output_dir),
        "predicted": job.predicted,
        "skipped": job.skipped,
        "kept": kept,
    }


def _layout(outputs: OutputFolder, options: clips.Options, predictor: Predictor) -> Layout:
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

    def __init__(
        self,
        predictor: Predictor,
        model_digest: str,
        layout: Layout,
        options: clips.Options,
        console: Console,
    ) -> None:
        self.predicted = self.skipped = 0
        self._predictor, self._model_digest = predictor, model_digest
        self._layout, self._options, self._console = layout, options, console
        self._has_masks = predictor.output_type.HAS_MASK
        self.catalog = catalog.Catalog(layout, self._has_masks)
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
        self._is_anew = self._layout.has_other_classes()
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
        options, is_video = self._options, frames.is_video(file.path)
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
        origin = files.digest_of(record.content, record.name, is_counted and self._options.fps)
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

    def _writes_pictures(self, file: input_files.InputFile) -> bool:
        """Whether each picture of a file gets files of its own."""
        return (self._options.frame_labels and self._has_masks) or not frames.is_video(file.path)

    def _replaceable(self, task: _Task) -> List[Picture]:
        """Returns those of an input's earlier pictures that this command's take the place of."""
        if not self._writes_pictures(task.file):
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
        (file, record, _), options = task, self._options
        is_video, overlay = frames.is_video(file.path), None
        if is_video and options.overlay and not self._layout.IS_DATA_SET:
            overlay = f"{output_layout.OVERLAYS}/{record.name}.mp4"
        earlier = self._journal.inputs.get(record.key)
        if earlier and earlier.overlay and earlier.overlay != overlay:
            with contextlib.suppress(Conflict):
                self._layout.outputs.write({earlier.overlay: None})
        is_tracked = is_video and bool(options.tracked_ids(self._predictor))
        record = dataclasses.replace(record, overlay=overlay, is_tracked=is_tracked)
        self._journal.add(dataclasses.replace(record, fingerprint=""))
        written, fingerprint = Written(), ""
        try:
            if is_video:
                title = file.relative_path if record.name == file.name else record.name
                video_job = VideoJob(
                    self._predictor, options, self._layout.outputs, self._console, written
                )
                video_job.run(
                    file.path, title, record, functools.partial(self._take, task, written)
                )
            else:
                self._predict_pages(task, written)
            fingerprint = record.fingerprint
        except MemoryError:
            raise errors.InputError(
                f"{file.path} is too large for the memory that is left. Cut it into pieces, or "
                "allow more memory."
            ) from None
        finally:  # The frames before a video breaks off are good.
            self._journal.add(dataclasses.replace(record, fingerprint=fingerprint, **vars(written)))

    def _predict_pages(self, task: _Task, written: Written) -> None:
        path = task.file.path
        for frame in frames.read(path, self._predictor.metadata.decoding, warn=self._console.warn):
            self._take(task, written, PredictedFrame.by(self._predictor, frame), frame.number)
            if frame.number is not None:
                self._console.progress(path.name, frame.number + 1, images.page_count(path))

    def _take(
        self, task: _Task, written: Written, frame: PredictedFrame, number: Optional[int]
    ) -> None:
        """Writes a picture, and adds it to `written`. A file's only one has no number."""
        file, record, origin = task
        name, asked, title = (
            each if number is None else input_files.frame_name(each, number)
            for each in (record.name, file.name, file.relative_path)
        )
        if self._writes_pictures(file):
            place = (number or 0) if frame.seconds is None else frame.seconds
            name = self.catalog.add(record.key, origin, name, place, frame)
            written.pictures.append(name)
        if self._layout.key(name) != self._layout.key(asked):
            title = name + (file.path.suffix if number is None else "")
        if self._has_masks:
            written.rows.append(output_layout.measure_areas(title, frame, self._layout.classes))
        written.rows += self._layout.summary(name, frame)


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
