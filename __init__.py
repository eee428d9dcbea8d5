"""Teacher-student training of segmentation models on TensorFlow Estimators.

`__init__.pyi` lists the public API. Each name is imported when it is first used, so that the
command line can answer without TensorFlow.
"""

import lazy_loader

__version__ = "0.5.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
