"""Exports with random weights, which take a moment to write and to run."""

import dataclasses

import numpy as np

from naive_student.estimators.inference import export
from naive_student.estimators.networks.decoders import FPN, Pool
from naive_student.estimators.networks.network import Network
from naive_student.estimators.networks.tiny import Tiny
from naive_student.estimators.tasks import base, built_in
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns import spec
from naive_student.input_fns.options import DatasetOptions


def get(once, task="semantic", seed=0, names=("ground", "sky", "tree")):
    """Returns an export's folder. `once` is the fixture."""
    classes = [spec.Class(name, spec.default_color(i), i == 2) for i, name in enumerate(names)]

    def write(folder):
        network = Network(Tiny(width=4, stages=1), Pool() if task == "classification" else FPN(4))
        model = Model(network, built_in.TASKS[task], base.Domain(classes, [1, 1, 1], 24, 24, 30.0))
        random = np.random.RandomState(seed)
        weights = {
            name: np.float32(random.normal(size=shape) if len(shape) > 1 else np.ones(shape))
            for name, shape in model.summary().shapes.items()
        }
        export.write(folder, model, weights, dataclasses.asdict(DatasetOptions(folds=2)))

    return once(f"random_{task}_{seed}_{'_'.join(names)}", write)
