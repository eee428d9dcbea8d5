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

    def fitted(self, side: int, has_weights: bool) -> "Backbone":
        """Adapts to a typical image's shorter side. Without weights, nothing may stay frozen."""
        return self

    def frozen_stride(self) -> Optional[int]:
        """If none of its weights train, returns the stride of its last map, which is then cached.

        The other maps must cost nothing, as they are still computed at every step.
        """
        return None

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
