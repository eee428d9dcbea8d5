"""Teacher-student training of segmentation models on TensorFlow Estimators."""

__version__ = "0.1.0"
