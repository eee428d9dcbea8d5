"""The gin settings that say how to read labelled data (`dataset`) and footage (`unlabeled`)."""

import dataclasses
from typing import Dict, Mapping, Optional, Sequence, Union

import gin

from naive_student.base import settings


@gin.configurable("dataset")
@dataclasses.dataclass(frozen=True)
class DatasetOptions(settings.Settings):
    """How the labelled data is read.

    Attributes:
      format: The reader's name. None detects it from the folder.
      annotations: For COCO, the JSON file of each split, relative to the data folder:
        {'train': 'a.json', 'val': 'b.json'}.
      splits: The lists of the images to set aside, relative to the data folder: {'val': 'a.txt'}.
        'ignore' puts every image in train. None goes by the names of folders, subsets and lists.
      synthetic: Whether to use the generated street scenes when no data folder is given.
      label_every: Keeps every n-th train label, by sorted name. The rest count as unlabelled.
      val_fraction: The share of the train labels held out when there is no validation split.
      folds: Cuts the train labels into this many folds, and validates on one of them.
      fold: Which one, from 0.
      rename: New class names by old name. Classes that end up with one name are merged:
        {'bus': 'vehicle', 'car': 'vehicle'}.
      ignore: Classes that become void.
      things: The classes that have instances, after renaming. None takes them from the data.
      uncovered: What pixels outside every shape are: 'background' or 'void'.
      sparse: Whether the labels are clicks and scribbles, with all else void. None decides for
        each image, from its shapes.
      prelabels: 'keep' confirms the pre-labels that nobody has touched. With None or 'unlabeled',
        their images count as unlabelled.
      added_classes: Why earlier data folders lack the classes that a later one adds: they are
        'absent' there, or 'not_drawn', which makes those images' background void. None asks.
      conflicts: What becomes of a picture that is there twice, with labels that contradict each
        other: 'keep' both, or count it as 'unlabeled'. None asks.
      mask_values: Reads masks as 'ids', 'ids_from_1' (0 is void), 'colors', 'binary' (cut at
        half), 'alpha', or the 'instances' of the second of two classes. A dictionary gives each
        class its values: {'soil': 0, 'crop': [127, 128], 'void': 64}. None decides from the masks.
      mask_folder: In the plain layout, the name of the folder of masks, such as '1st_manual'. None
        takes the one that is named for labels.
      binary_255: Whether white may be the second of two classes. False keeps 255 void.
      unannotated: What an image without annotations is: 'unlabeled', or 'empty', which means all
        background. 'as_saved' takes an empty label as empty, and no label as unlabelled. So does
        None, but it asks if many are empty.
      crowds: What shapes marked `iscrowd` are: 'crowds', or 'instances'. None takes them as
        instances if they are CVAT's brush masks, or most of the objects.
      split_instances: Whether each connected part of an instance is an instance of its own. None
        splits masks that give all objects one value.
      labelme_images: Which image a labelme file is for: the one with its own 'name', or the one in
        its 'imagePath'. None asks where that is unclear.
      bands: The one or three bands of an image to use, from 0. None takes the first three.
      value_range: The values of images deeper than 8 bits that become black and white, such as
        (0, 4095). None measures them on the training images.
      exif: 'apply' turns photos upright by their EXIF tag; 'ignore' takes the pixels as stored.
      working_size: Images whose shorter side is longer than this are shrunk to it for the network.
        'auto' is the labelled images' median, up to 540. None keeps every image's size.
    """

    GIN_NAME = "dataset"

    format: Optional[str] = None
    annotations: Optional[Mapping[str, str]] = None
    synthetic: bool = False
    label_every: int = 1
    val_fraction: float = 0.2
    rename: Optional[Mapping[str, str]] = None
    ignore: Sequence[str] = ()
    things: Optional[Sequence[str]] = None
    uncovered: str = "background"
    mask_values: Union[str, Mapping[str, Union[int, Sequence[int]]], None] = None
    binary_255: bool = True
    exif: str = "apply"
    working_size: Union[int, str, None] = "auto"
    folds: Optional[int] = None
    fold: int = 0
    unannotated: Optional[str] = None
    crowds: Optional[str] = None
    bands: Optional[Sequence[int]] = None
    value_range: Optional[Sequence[float]] = None
    mask_folder: Optional[str] = None
    sparse: Optional[bool] = None
    prelabels: Optional[str] = None
    split_instances: Optional[bool] = None
    added_classes: Optional[str] = None
    conflicts: Optional[str] = None
    splits: Union[str, Mapping[str, str], None] = None
    labelme_images: Optional[str] = None

    def check(self) -> None:
        self.at_least(1, "label_every")
        self.at_least(2, "folds")
        self.require("fold", 0 <= self.fold < (self.folds or 1), "from 0 to below dataset.folds")
        self.require("val_fraction", 0 < self.val_fraction < 1, "above 0 and below 1")
        self.one_of("uncovered", ("background", "void"))
        self._check_mask_values()
        self.one_of("unannotated", ("unlabeled", "empty", "as_saved"))
        self.one_of("labelme_images", ("name", "imagePath"))
        if isinstance(self.splits, str):
            self.one_of("splits", ("ignore",))
        elif self.splits:
            is_valid = set(self.splits) <= {"train", "val", "test"}
            self.require("splits", is_valid, "keyed by 'train', 'val' or 'test'")
        self.one_of("prelabels", ("keep", "unlabeled"))
        self.one_of("added_classes", ("absent", "not_drawn"))
        self.one_of("conflicts", ("keep", "unlabeled"))
        self.one_of("crowds", ("crowds", "instances"))
        if self.bands is not None:
            is_valid = len(self.bands) in (1, 3) and min(self.bands) >= 0
            self.require("bands", is_valid, "a list of one or three band numbers, from 0")
        if self.value_range is not None:
            is_valid = len(self.value_range) == 2 and self.value_range[0] < self.value_range[1]
            self.require("value_range", is_valid, "a low and a high value")
        self.one_of("exif", ("apply", "ignore"))
        if isinstance(self.working_size, str):
            self.one_of("working_size", ("auto",))
        else:
            self.at_least(16, "working_size")

    def idle_settings(self) -> Dict[str, str]:
        return {"dataset.val_fraction": "dataset.folds takes its place"} if self.folds else {}

    def _check_mask_values(self) -> None:
        if self.mask_values is None or isinstance(self.mask_values, str):
            readings = ("ids", "ids_from_1", "colors", "binary", "alpha", "instances")
            self.one_of("mask_values", readings)
            return
        values_by_name = {
            name: [values] if isinstance(values, int) else values
            for name, values in self.mask_values.items()
        }
        has_class = any(values for name, values in values_by_name.items() if name != "void")
        self.require("mask_values", has_class, "a dictionary that gives some class a value")
        listed = [value for values in values_by_name.values() for value in values]
        is_unique = len(listed) == len(set(listed))
        self.require("mask_values", is_unique, "a dictionary in which no value repeats")

    @property
    def upright(self) -> bool:
        """Whether images and masks are rotated by their EXIF orientation."""
        return self.exif == "apply"


@gin.configurable("unlabeled")
@dataclasses.dataclass(frozen=True)
class UnlabeledOptions(settings.Settings):
    """How unlabelled images and video become frames.

    Attributes:
      fps: Frames taken from each second of video.
      max_frames: The most unlabelled frames in all, spread evenly over the footage. None: no cap.
      duplicate_threshold: The distance between thumbnails up to which a video frame repeats the
        last one kept. Unrelated images lie near 1, and 0 drops only exact repeats.
      leak_threshold: The distance up to which a frame repeats a validation or test image.
      void_mask: An image that is white where frames show a bonnet or a timestamp. Pseudo-labels
        are void there. A relative path starts at the data folder.
    """

    GIN_NAME = "unlabeled"

    fps: float = 2.0
    max_frames: Optional[int] = 2000
    duplicate_threshold: float = 0.1
    leak_threshold: float = 0.2
    void_mask: Optional[str] = None

    def check(self) -> None:
        self.require("fps", self.fps > 0, "above 0")
        self.at_least(1, "max_frames")
        self.at_least(0, "duplicate_threshold", "leak_threshold")
