"""DINOv2 (Oquab et al. 2023), a vision transformer, for the weights that Hugging Face hosts."""

import dataclasses
import json
import re
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import gin
import numpy as np

from naive_student import errors, settings
from naive_student.compat import tf
from naive_student.estimators.networks import base, hub, layers, transformer

_SMALL = "facebook/dinov2-small"
_USUAL_ROWS = 36
_LEAST_STRIDE = 4
# Attention takes memory by the square of this. Larger images are shrunk to it.
_MOST_TOKENS = 10_000
_RENAMES = (
    (r"^embeddings\.patch_embeddings\.projection", "patches"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "block"),
    (r"attention\.attention\.|attention\.(?=output)|dense\.|mlp\.", ""),
    (r"\.lambda1$", ""),
    (r"(norm\d?)\.weight$", r"\1.gamma"),
    (r"(norm\d?)\.bias$", r"\1.beta"),
    (r"\.weight$", ".kernel"),
    (r"\.", "/"),
)


class Size(NamedTuple):
    """The entries of a checkpoint's config.json that shape the network.

    Defaults are the small's.
    """

    hidden_size: int = 384
    num_hidden_layers: int = 12
    num_attention_heads: int = 6
    mlp_ratio: float = 4
    use_swiglu_ffn: bool = False
    patch_size: int = 14
    image_size: int = 518


def _size_of(source: str) -> Size:
    path = hub.find(source, hub.CONFIG) or hub.download(source, hub.CONFIG)
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
        return Size(*(config[name] for name in Size._fields))
    except (ValueError, KeyError, TypeError) as error:
        raise errors.InputError(
            f"{path} does not describe a DINOv2 model ({error!r}). Use the {hub.CONFIG} that "
            "came with the weights."
        ) from error


@gin.configurable
@dataclasses.dataclass(frozen=True)
class DINOv2(settings.Settings, base.Backbone):
    """Gives the image itself, and the tokens of four evenly spaced blocks side by side.

    Attributes:
      weights: A Hugging Face model's name, such as facebook/dinov2-base, or a folder with its
        config.json and model.safetensors. None is facebook/dinov2-small.
      stride: Pixels to a token. None fits 36 tokens to a typical image's shorter side.
      trained_blocks: How many of the last blocks train. With 0, features are computed once.
    """

    weights: Optional[str] = dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)
    stride: Optional[int] = None
    trained_blocks: int = 0

    def check(self) -> None:
        self.at_least(2, "stride")
        self.at_least(0, "trained_blocks")

    @property
    def size(self) -> Size:
        return _size_of(self.weights) if self.weights else Size()

    def fitted(self, side: int, has_weights: bool) -> "DINOv2":
        return dataclasses.replace(
            self,
            stride=self.stride or max(round(side / _USUAL_ROWS), _LEAST_STRIDE),
            trained_blocks=self.trained_blocks if has_weights else self.size.num_hidden_layers,
        )

    def frozen_stride(self) -> Optional[int]:
        return None if self.trained_blocks else self.stride or self.size.patch_size

    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        size, depth = self.size, self.size.num_hidden_layers
        rows, columns = self._grid(images)
        with layers.trained_if(self.trained_blocks >= depth):
            x = self._embed(images, rows, columns)
        taps, tapped = {-(-depth * quarter // 4) for quarter in (1, 2, 3, 4)}, []
        for number in range(depth):
            trained = number >= depth - self.trained_blocks
            with tf.variable_scope(f"block{number}"), layers.trained_if(trained):
                x = transformer.block(
                    x, size.num_attention_heads, size.mlp_ratio, size.use_swiglu_ffn
                )
            tapped += [x[:, 1:]] * (number + 1 in taps)
        with layers.trained_if(self.trained_blocks > 0):
            tokens = transformer.layer_norm(tf.stack(tapped, 2), "layernorm")
        return [images, tf.reshape(tokens, [-1, rows, columns, len(taps) * size.hidden_size])]

    def _grid(self, images: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        stride, known = self.stride or self.size.patch_size, images.shape.as_list()[1:3]
        if None not in known:
            return max(int(known[0] / stride + 0.5), 1), max(int(known[1] / stride + 0.5), 1)
        cells = tf.cast(tf.shape(images)[1:3], tf.float32) / stride
        cells *= tf.minimum(1.0, tf.sqrt(_MOST_TOKENS / (cells[0] * cells[1])))
        grid = tf.maximum(tf.cast(cells + 0.5, tf.int32), 1)
        return grid[0], grid[1]

    def _embed(self, images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        """Returns [N, 1 + rows * columns, width], the class token first."""
        patch, width = self.size.patch_size, self.size.hidden_size
        stored = self.size.image_size // patch
        fitted = layers.resize(images, [rows * patch, columns * patch])
        with tf.variable_scope("patches"):
            kernel = transformer.weight("kernel", [patch, patch, 3, width])
            patches = tf.nn.conv2d(fitted, kernel, [1, patch, patch, 1], "VALID")
            patches = tf.nn.bias_add(patches, layers.vector("bias", width, 0))
        places = transformer.weight("position_embeddings", [1 + stored**2, width])
        by_row = tf.matmul(_bicubic(stored, rows), tf.reshape(places[1:], [stored, -1]))
        turned = tf.transpose(tf.reshape(by_row, [rows, stored, width]), [1, 0, 2])
        both = tf.matmul(_bicubic(stored, columns), tf.reshape(turned, [stored, -1]))
        patches += tf.transpose(tf.reshape(both, [columns, rows, width]), [1, 0, 2])
        tokens = tf.reshape(patches, [-1, rows * columns, width])
        first = transformer.weight("cls_token", [1, width]) + places[:1]
        return tf.concat([first + tf.zeros_like(tokens[:, :1]), tokens], 1)

    def pretrained(self) -> str:
        return self.weights or _SMALL

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        converted = {}
        for name, value in tensors.items():
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            if name != "mask_token":
                axes: Sequence[int] = (2, 3, 1, 0) if value.ndim == 4 else range(value.ndim)[::-1]
                converted[name] = value[0] if value.ndim == 3 else value.transpose(*axes)
        return converted


def _bicubic(old: int, new: tf.Tensor) -> tf.Tensor:
    """Returns the [new, old] matrix of PyTorch's bicubic resize.

    TensorFlow's has another kernel.
    """
    count = tf.cast(new, tf.float32)
    centres = (tf.cast(tf.range(new), tf.float32) + 0.5) * (old / count) - 0.5
    reached = np.arange(-2, old + 2)
    d = tf.abs(centres[:, None] - reached.astype(np.float32))
    # Each piece of the kernel is zero at the distance where it is clamped.
    near, far = tf.minimum(d, 1.0), tf.clip_by_value(d, 1.0, 2.0)
    taps = (1.25 * near - 2.25) * near * near + 1 - 0.75 * (((far - 5) * far + 8) * far - 4)
    return tf.matmul(taps, np.eye(old, dtype=np.float32)[reached.clip(0, old - 1)])
