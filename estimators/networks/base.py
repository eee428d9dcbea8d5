"""The base classes of a network's two parts, the backbone and the decoder, for plug-ins too."""

import abc
from typing import Dict, List, Mapping, Optional, Sequence

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers


class Backbone(abc.ABC):
    """Turns images into feature maps.

    Attributes:
      NEEDS_FAST_ENGINE: Whether OpenVINO is worth its compilation, however little the arithmetic.
    """

    NEEDS_FAST_ENGINE = False

    @abc.abstractmethod
    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        """Builds the backbone, with variables from `tf.get_variable`.

        Args:
          images: float32 RGB [N, H, W, 3] of any size, with ImageNet's normalisation.
          training: Whether batch norm uses the batch's statistics, and dropout is on.

        Returns:
          Feature maps, each float32 [N, h, w, C], finest first.
        """

    def fitted(self, side: int, has_weights: bool) -> "Backbone":
        """Returns this backbone with its settings adapted to a round.

        Args:
          side: The shorter side of a typical image, in pixels at the working size.
          has_weights: Whether the round warm-starts. If not, nothing may stay frozen.
        """
        return self

    def for_sparse_labels(self) -> "Backbone":
        """Returns this backbone for strokes, which teach no edges and so need a finer map."""
        return self

    def frozen_stride(self) -> Optional[int]:
        """If none of its weights train, returns the stride of its last map, which is then cached.

        The other maps must cost nothing, as they are still computed at every step.
        """
        return None

    def frozen_channels(self) -> Optional[int]:
        """If it is frozen and its only other map is the image, returns its last map's channels.

        Training then leaves it out of the graph and of the checkpoints.
        """
        return None

    def pretrained(self) -> Optional[str]:
        """Returns the Hugging Face name or the path of pretrained weights, if there are any."""
        return None

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        """Gives a pretrained file's tensors the names and layout of this backbone's variables.

        Args:
          tensors: The safetensors file's, by their names there.

        Returns:
          Weights by variable name, without the leading 'backbone/'.
        """
        return dict(tensors)


class Decoder(abc.ABC):
    """Merges a backbone's feature maps into the one that the heads read."""

    @abc.abstractmethod
    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        """Builds the decoder, with variables from `tf.get_variable`.

        Args:
          features: The backbone's maps, each float32 [N, h, w, C], finest first.
          training: Whether batch norm uses the batch's statistics, and dropout is on.

        Returns:
          One float32 [N, h, w, C] of any resolution, which spans the whole image.
        """

    def head(
        self, decoded: tf.Tensor, name: str, channels: int, gain: float, size: layers.Size
    ) -> tf.Tensor:
        """Builds one head on the decoder's map: by default a 1×1 convolution.

        Args:
          decoded: What `__call__` returned.
          name: The head's variable scope.
          channels: Of the output.
          gain: Scales the variance of the initial weights.
          size: The images' (height, width).

        Returns:
          float32 [N, h, w, channels], which spans the whole image.
        """
        return layers.conv(decoded, name, channels, gain=gain)
