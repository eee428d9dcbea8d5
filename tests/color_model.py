"""An export that needs no training: it finds what is red and what is blue, and scenes for it."""

import dataclasses

import numpy as np

import naive_student as ns
from naive_student.estimators.inference import export
from naive_student.estimators.tasks import base
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns.media import encoding
from naive_student.input_fns.options import DatasetOptions

SIZE, RED, BLUE = (96, 160), (230, 20, 20), (20, 20, 230)
CLASSES = [ns.Class("background", (0, 0, 0)), ns.Class("car", RED), ns.Class("=bike", BLUE)]


class Pixels(ns.Backbone, ns.Decoder):
    def __call__(self, given, training):
        return given[0] if isinstance(given, list) else [given]


def get(once):
    def write(folder):
        model = Model(
            ns.Network(Pixels(), Pixels()), ns.Semantic(), base.Domain(CLASSES, [1] * 3, 96, 96)
        )
        weights = {
            "heads/classes/kernel": np.float32([[[[0, 1, -1], [0, 0, 0], [0, -1, 1]]]]),
            "heads/classes/bias": np.float32([1.8, 0, 0]),
        }
        export.write(folder, model, weights, dataclasses.asdict(DatasetOptions()))

    return once("color_model", write)


def scene(*boxes):
    """Each box is its colour, left, top, width and height."""
    pixels = np.full((*SIZE, 3), 120, np.uint8)
    for color, left, top, width, height in boxes:
        pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = color
    return pixels


def traffic(path, count=40):
    """Every 40 frames, a car goes to the right and a bike to the left."""
    with encoding.writing(path, SIZE, 20) as add_frame:
        for number in range(count):
            step = 6 * (number % 40)
            add_frame(scene((RED, step - 30, 10, 24, 16), (BLUE, 170 - step, 60, 12, 20)))
    return path
