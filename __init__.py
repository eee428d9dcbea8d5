"""Teacher-student training of segmentation models on TensorFlow Estimators.

The names in `__all__` are the public API. Each is imported when it is first used, so that the
command line can answer without TensorFlow.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_PUBLIC = {
    "compat": ["tf"],
    "errors": ["Error", "InputError"],
    "settings": ["Settings"],
    "experiments.api": ["train", "load"],
    "input_fns.spec": ["DatasetSpec", "Class", "Sample", "Label", "Annotation"],
    "input_fns.readers": ["register_reader"],
    "estimators.networks.base": ["Backbone", "Decoder"],
    "estimators.networks.network": ["Network", "Head"],
    "estimators.networks.layers": ["conv", "conv_norm", "resize", "size_of"],
    "estimators.tasks.base": ["Task"],
    "estimators.tasks.semantic": ["Semantic"],
    "estimators.tasks.classification": ["Classification"],
    "estimators.methods.base": ["Method", "Step"],
    "estimators.updates": ["Update"],
    "estimators.optimizers": ["Optimizer"],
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
