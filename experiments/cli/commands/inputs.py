"""The data and gin flags that `train` and `check` share."""

from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

from naive_student import errors
from naive_student.experiments.console import Console
from naive_student.experiments.planning import config, gin_parser
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare


class Inputs(NamedTuple):
    data_dir: Optional[Path] = None
    unlabeled: Sequence[Path] = ()
    gin_file: Sequence[str] = ()
    gin_param: Sequence[str] = ()

    def configure(self, console: Console, edition: int = gin_parser.EDITION) -> config.Config:
        loaded = config.load(self.gin_file or ["default.gin"], self.gin_param, edition=edition)
        for warning in loaded.warnings:
            console.warn(warning)
        return loaded

    def paths(self) -> List[Path]:
        """Returns the data's paths, which must exist."""
        found = [errors.existing_path(self.data_dir, "--data_dir")] if self.data_dir else []
        return found + [errors.existing_path(path, "--unlabeled") for path in self.unlabeled]

    def root(self) -> Path:
        if self.data_dir is not None:
            return errors.existing_path(self.data_dir, "--data_dir")
        if not DatasetOptions().synthetic:
            raise errors.InputError(
                "--data_dir is missing. Give the folder of your labelled images, or try the "
                "synthetic scenes with --gin_file=demo.gin."
            )
        return synthetic.folder()

    def read(
        self, findings: Findings, console: Console, decode_video: bool = True
    ) -> prepare.Prepared:
        try:
            return prepare.prepare(
                self.root(), self.unlabeled, findings, console.progress, decode_video
            )
        finally:
            console.end_progress()

    def describe(self, prepared: prepare.Prepared, findings: Findings, console: Console) -> None:
        data = prepared.data
        source = (
            f"{self.data_dir} ({prepared.format} format)"
            if self.data_dir
            else "synthetic street scenes"
        )
        count = len(data.unlabeled) + prepared.pending_frames
        unlabeled = f"up to {count}" if prepared.pending_frames else count
        console.say(
            f"Data: {source}, {len(data.classes)} classes, working size "
            f"{data.working_size or 'unlimited'}"
        )
        console.say(
            f"  {len(data.train)} labelled, {unlabeled} unlabelled, {len(data.val)} val, "
            f"{len(data.test)} test"
        )
        for note in findings.notes:
            console.say(f"Note: {note}")
        for warning in findings.warnings:
            console.warn(warning)

    def as_flags(self) -> List[str]:
        flags = [f"--data_dir={self.data_dir}"] if self.data_dir else []
        return flags + [
            f"--{name}={value}" for name in self._fields[1:] for value in getattr(self, name)
        ]

    def data_flags(self) -> List[str]:
        """Returns the flags that name the data, valid from any folder."""
        data_dir = self.data_dir and self.data_dir.absolute()
        return Inputs(data_dir, [path.absolute() for path in self.unlabeled]).as_flags()
