"""A record for each command, with a field for each flag. A field with no default is required."""

import dataclasses
from pathlib import Path
from typing import Any, List, Optional, Sequence

from naive_student import errors

_PRECISIONS = "auto", "fp32", "bf16"
_DATA_FORMATS = "masks", "labelme", "coco", "yolo", "cvat", "label_studio"
_DATA_FORMATS_HELP = "Write a data set for a labelling tool: " + ", ".join(_DATA_FORMATS) + "."

HELP = {
    "data_dir": "Labelled data in any known layout, or a Workload's. Nothing is written there.",
    "previous_run": "A run with fewer labels to go on from. Its images keep their folds.",
    "count": "How many frames to choose.",
    "unlabeled": "An image, a video, or a folder of them. May be repeated.",
    "gin_file": "A shipped recipe's name, or a path. May be repeated. Default: default.gin.",
    "gin_param": "One binding, such as 'experiment.seed=1'. May be repeated.",
    "run_dir": "The run's folder. For `report` and --watch, it may be repeated.",
    "dry_run": "Print the plan and its cost, and stop.",
    "output_dir": "The folder to write to.",
    "json": "Print only JSON on standard output.",
    "model": "A run's folder, or an export.",
    "round": "Take this round, instead of the chosen one or, to profile, the longest.",
    "precision": "auto, the fastest that has been checked on the model; fp32; or bf16.",
    "input": "An image, a video, or a folder of them.",
    "fps": "Frames to take from each second of video. Default: all.",
    "frame_labels": "Also write each video frame's labels.",
    "split": "train, val, test or all. Default: test, or val with --watch or without a test input.",
    "watch": "Follow the runs given by --run_dir until they end.",
    "cpu": "Leave the GPU to others.",
    "format": "saved_model, which is the default, or onnx to add that.",
    "size": "HEIGHTxWIDTH, such as 360x480: the only size that the ONNX model is to take.",
    "host": "The address to listen on. Default: 127.0.0.1.",
    "port": "Default: 8501. 0 takes a free one.",
    "model_name": "The model's name in URLs. Default: default.",
    "workers": "Processes that train together, each on its own cores or GPU. Default: 1.",
    "parallel": "Runs at a time, each on its own cores or GPU. Default: 1.",
}


def _choice(default: str, *others: str) -> str:
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


def _explained(help_text: str, default: Any = dataclasses.MISSING, **metadata: Any) -> Any:
    """For a flag that means more in one command than HELP says."""
    return dataclasses.field(default=default, metadata={"help": help_text, **metadata})


def _bounded(default: int, low: int, high: int) -> int:
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The data and gin flags, which several commands share."""

    data_dir: Sequence[Path] = _explained(
        f"{HELP['data_dir']} May be repeated: classes are matched by name, and a later label wins.",
        default=(),
    )
    unlabeled: Sequence[Path] = ()
    gin_file: Sequence[str] = ()
    gin_param: Sequence[str] = ()

    def data_paths(self) -> List[Path]:
        """Returns the data's paths, or raises InputError if one does not exist."""
        labeled = [errors.existing_path(path, "--data_dir") for path in self.data_dir]
        return labeled + [errors.existing_path(path, "--unlabeled") for path in self.unlabeled]

    def with_bindings(self, bindings: Sequence[str]) -> "Inputs":
        """Returns these flags with further values of --gin_param."""
        return dataclasses.replace(self, gin_param=[*self.gin_param, *bindings])

    def as_words(self) -> List[str]:
        """Returns the flags as they are typed."""
        names = [field.name for field in dataclasses.fields(self)]
        return [f"--{name}={value}" for name in names for value in getattr(self, name)]

    def absolute_data_words(self) -> List[str]:
        """Returns only the flags that name the data, valid from any folder."""
        data_dir = [path.absolute() for path in self.data_dir]
        return Inputs(data_dir, [path.absolute() for path in self.unlabeled]).as_words()


@dataclasses.dataclass(frozen=True)
class Train:
    """Train a teacher and its students. The same command again resumes."""

    run_dir: Path
    inputs: Inputs
    workers: int = _bounded(1, 1, 1024)
    dry_run: bool = False
    previous_run: Optional[Path] = None


@dataclasses.dataclass(frozen=True)
class Check:
    """Say what is in a data set or a Workload, and what is wrong with it."""

    inputs: Inputs
    output_dir: Optional[Path] = None
    json: bool = False


@dataclasses.dataclass(frozen=True)
class Predict:
    """Label images or video. The same command again resumes, and another --input adds to it."""

    model: Path
    input: Path
    output_dir: Path
    round: Optional[str] = None
    fps: Optional[float] = None
    frame_labels: bool = False
    precision: str = _choice(*_PRECISIONS)
    format: Optional[str] = _explained(_DATA_FORMATS_HELP, None, choices=_DATA_FORMATS)


@dataclasses.dataclass(frozen=True)
class Suggest:
    """Choose the frames to label next, and pre-label them if there is a model."""

    input: Sequence[Path] = _explained(f"{HELP['input']} May be repeated.")
    count: int = _explained(HELP["count"], bounds=(1, 1000))
    output_dir: Path = _explained("A new folder for the frames.")
    model: Optional[Path] = None
    round: Optional[str] = None
    data_dir: Sequence[Path] = _explained(
        "What is labelled already, beside a run's own data. May be repeated.", default=()
    )
    format: str = _explained(
        f"{_DATA_FORMATS_HELP} Default: labelme.", "labelme", choices=_DATA_FORMATS
    )
    gin_param: Sequence[str] = ()
    json: bool = False


@dataclasses.dataclass(frozen=True)
class Evaluate:
    """Score a model, or with --watch each new checkpoint of some runs."""

    model: Path
    data_dir: Optional[Path] = None
    split: Optional[str] = dataclasses.field(
        default=None, metadata={"choices": ("test", "val", "train", "all")}
    )
    round: Optional[str] = None
    gin_param: Sequence[str] = ()
    json: bool = False
    watch: bool = False
    cpu: bool = False
    precision: str = _choice(*_PRECISIONS)


@dataclasses.dataclass(frozen=True)
class Watch:
    """The flags of `evaluate --watch`."""

    run_dir: Sequence[Path]
    split: str = _choice("val", "test")
    json: bool = False
    watch: bool = True
    cpu: bool = False


@dataclasses.dataclass(frozen=True)
class Export:
    """Write a run's model to a folder, as a SavedModel or for ONNX."""

    model: Path
    output_dir: Path
    round: Optional[str] = None
    format: str = _choice("saved_model", "onnx")
    size: Optional[str] = None


@dataclasses.dataclass(frozen=True)
class Serve:
    """Answer TensorFlow Serving's REST requests, and show a page to drop photos on."""

    model: Path
    round: Optional[str] = None
    host: str = "127.0.0.1"
    port: int = _bounded(8501, 0, 65535)
    model_name: str = "default"
    precision: str = _choice(*_PRECISIONS)


@dataclasses.dataclass(frozen=True)
class Report:
    """Write a run's report.html, or a page that compares runs or a sweep's."""

    run_dir: Sequence[Path]
    output_dir: Optional[Path] = None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Train over a search space, seeds and folds. The same command again resumes."""

    run_dir: Path
    inputs: Inputs
    parallel: int = _bounded(1, 1, 1024)
    dry_run: bool = False


@dataclasses.dataclass(frozen=True)
class Profile:
    """Say what limits a round's speed."""

    run_dir: Path
    inputs: Inputs
    round: Optional[str] = None
