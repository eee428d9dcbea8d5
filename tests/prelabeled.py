"""Writes folders of pre-labels from masks that a test has drawn."""

from pathlib import Path

import numpy as np
from helpers import noise

from naive_student.base.output_folders import OutputFolder
from naive_student.experiments.prediction.output_layout import PredictedFrame, PrelabelFolder
from naive_student.input_fns import spec
from naive_student.input_fns.media import frames

FORMATS = "masks", "labelme", "coco", "yolo", "cvat", "label_studio"
SIZE = 96, 128


def classes(*names):
    return [spec.Class(name, spec.default_color(i), is_thing=i > 1) for i, name in enumerate(names)]


def scene(shift=0):
    """Class 1 is a ring. Class 2 has two instances that touch, and one in two parts."""
    labels, instances = np.zeros(SIZE, np.uint8), np.zeros(SIZE, np.int32)
    radius = np.hypot(*np.mgrid[-48:48, -40:88])
    labels[(radius > 14 + shift) & (radius < 34)] = 1
    for number, box in (
        (1, np.s_[5:30, 85:100]),
        (2, np.s_[5:30, 100:120]),
        (3, np.s_[50:60, 90:120]),
        (3, np.s_[70:90, 90:120]),
    ):
        labels[box], instances[box] = 2, number
    return {"labels": labels, "instances": instances}


def predicted(pixels, prediction, seconds=None):
    frame = PredictedFrame(frames.Frame(pixels, Path("clip.mp4"), 0))
    frame.prediction, frame.seconds = prediction or {}, seconds
    return frame


def write(root, data_format, class_list, predictions, first_seed=0):
    """`predictions` are by name, and each gets the picture of the next seed."""
    folder, rows = PrelabelFolder(OutputFolder(root), data_format, class_list), []
    folder.start()
    for seed, (name, prediction) in enumerate(predictions.items(), first_seed):
        frame = predicted(np.array(noise(seed, SIZE)), prediction)
        contents, own_rows = folder.files_of(folder.stem(name), frame)
        folder.outputs.write(contents, durable=False)
        rows += own_rows
    folder.write_each(folder.index(rows))
    return root
