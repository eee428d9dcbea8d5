"""The two parts of a network."""

import abc
from typing import Dict, List, Mapping, Optional, Sequence

import numpy as np

from naive_student.compat import tf


class Backbone(abc.ABC):
    """Turns images into feature maps."""

    @abc.abstractmethod
    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        """Takes float [N, H, W, 3] with ImageNet's normalisation. Returns maps, finest first."""

    def pretrained(self) -> Optional[str]:
        """Returns the hub name or the path of pretrained weights, if there are any."""
        return None

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        """Gives a pretrained file's tensors the names and layout of this backbone's variables."""
        return dict(tensors)


class Decoder(abc.ABC):
    """Merges a backbone's feature maps into the one that the heads read."""

    @abc.abstractmethod
    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        """Takes maps, finest first. Returns [N, h, w, C] that spans the whole image."""
