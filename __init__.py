"""Teacher-student training of segmentation models on TensorFlow Estimators.

The names in `__all__` are the public API. Each is imported when it is first used, so that the
command line can answer without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

# For editors and type checkers, which cannot follow `__getattr__`. A test compares the lists.
if TYPE_CHECKING:
    from naive_student.base.compat import tf as tf
    from naive_student.base.errors import Error as Error
    from naive_student.base.errors import InputError as InputError
    from naive_student.base.settings import Settings as Settings
    from naive_student.estimators.custom.teacher import teacher_outputs as teacher_outputs
    from naive_student.estimators.methods.base import Method as Method
    from naive_student.estimators.methods.base import Step as Step
    from naive_student.estimators.networks.base import Backbone as Backbone
    from naive_student.estimators.networks.base import Decoder as Decoder
    from naive_student.estimators.networks.layers import conv as conv
    from naive_student.estimators.networks.layers import conv_norm as conv_norm
    from naive_student.estimators.networks.layers import resize as resize
    from naive_student.estimators.networks.layers import size_of as size_of
    from naive_student.estimators.networks.network import Head as Head
    from naive_student.estimators.networks.network import Network as Network
    from naive_student.estimators.tasks.base import Task as Task
    from naive_student.estimators.tasks.classification import Classification as Classification
    from naive_student.estimators.tasks.semantic import Semantic as Semantic
    from naive_student.estimators.training.optimizers import Optimizer as Optimizer
    from naive_student.estimators.training.train_op import TargetNetwork as TargetNetwork
    from naive_student.estimators.training.train_op import build_train_op as build_train_op
    from naive_student.estimators.training.updates import Update as Update
    from naive_student.experiments.api import check as check
    from naive_student.experiments.api import evaluate as evaluate
    from naive_student.experiments.api import export as export
    from naive_student.experiments.api import load as load
    from naive_student.experiments.api import predict as predict
    from naive_student.experiments.api import suggest as suggest
    from naive_student.experiments.api import sweep as sweep
    from naive_student.experiments.api import train as train
    from naive_student.hooks.image_summaries import Choice as Choice
    from naive_student.hooks.image_summaries import ImageSummaryHook as ImageSummaryHook
    from naive_student.hooks.nan_guard import Diverged as Diverged
    from naive_student.hooks.nan_guard import NanGuardHook as NanGuardHook
    from naive_student.hooks.progress import ScalarsHook as ScalarsHook
    from naive_student.hooks.progress import StepTimeHook as StepTimeHook
    from naive_student.hooks.saver import SafeSaverHook as SafeSaverHook
    from naive_student.input_fns.readers.registry import register_reader as register_reader
    from naive_student.input_fns.spec import Annotation as Annotation
    from naive_student.input_fns.spec import Class as Class
    from naive_student.input_fns.spec import DatasetSpec as DatasetSpec
    from naive_student.input_fns.spec import Label as Label
    from naive_student.input_fns.spec import Sample as Sample

__version__ = "0.5.0"

_PUBLIC = {
    "base.compat": ["tf"],
    "base.errors": ["Error", "InputError"],
    "base.settings": ["Settings"],
    "experiments.api": [
        "train",
        "check",
        "evaluate",
        "predict",
        "suggest",
        "export",
        "sweep",
        "load",
    ],
    "input_fns.spec": ["DatasetSpec", "Class", "Sample", "Label", "Annotation"],
    "input_fns.readers.registry": ["register_reader"],
    "estimators.networks.base": ["Backbone", "Decoder"],
    "estimators.networks.network": ["Network", "Head"],
    "estimators.networks.layers": ["conv", "conv_norm", "resize", "size_of"],
    "estimators.tasks.base": ["Task"],
    "estimators.tasks.semantic": ["Semantic"],
    "estimators.tasks.classification": ["Classification"],
    "estimators.methods.base": ["Method", "Step"],
    "estimators.training.updates": ["Update"],
    "estimators.training.optimizers": ["Optimizer"],
    "estimators.training.train_op": ["build_train_op", "TargetNetwork"],
    "estimators.custom.teacher": ["teacher_outputs"],
    "hooks.saver": ["SafeSaverHook"],
    "hooks.nan_guard": ["NanGuardHook", "Diverged"],
    "hooks.progress": ["ScalarsHook", "StepTimeHook"],
    "hooks.image_summaries": ["ImageSummaryHook", "Choice"],
}
__all__ = [name for names in _PUBLIC.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
