"""The DINOv2 backbone (Oquab et al. 2023), a vision transformer, with Hugging Face's weights."""

import dataclasses
import json
import math
import re
import zlib
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

import gin
import numpy as np

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, hub, layers

_DEFAULT_WEIGHTS = "facebook/dinov2-small"
_MIN_STRIDE = 4
_MIN_SPARSE_TOKENS = 24
# Attention takes memory by the square of this. Larger images are shrunk to it.
_MAX_TOKENS = 10_000
# From Hugging Face's tensor names to this backbone's variable names, applied in order.
_RENAMES = (
    (r"^dinov2(_with_registers)?\.", ""),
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

_EPSILON = 1e-6
_KEY_MULTIPLE = 32  # So many bfloat16 values fill a cache line.


class Size(NamedTuple):
    """The entries of a config.json that shape the network. The defaults are dinov2-small's."""

    hidden_size: int = 384
    num_hidden_layers: int = 12
    num_attention_heads: int = 6
    mlp_ratio: float = 4
    use_swiglu_ffn: bool = False
    patch_size: int = 14
    image_size: int = 518
    num_register_tokens: int = 0
    interpolate_antialias: bool = False


def _read_config(source: str) -> Size:
    path = hub.find(source, hub.CONFIG) or hub.download(source, hub.CONFIG)
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
        # Only a model with registers has these entries.
        registers = config.get("num_register_tokens", 0)
        config = {"num_register_tokens": 0, "interpolate_antialias": bool(registers), **config}
        return Size(*(config[name] for name in Size._fields))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise errors.InputError(
            f"{path} does not describe a DINOv2 model ({error!r}). Use the {hub.CONFIG} that "
            "came with the weights."
        ) from error


@gin.configurable
@dataclasses.dataclass(frozen=True)
class DINOv2(settings.Settings, base.Backbone):
    """A vision transformer, which gives the image and the joined tokens of four of its blocks.

    Those blocks are evenly spaced.

    Attributes:
      weights: A folder with config.json and model.safetensors, or a Hugging Face model such as
        facebook/dinov2-base. For other publishers than facebook and timm, write hf://owner/model.
        None is facebook/dinov2-small.
      stride: Pixels to a token. None fits `tokens` to a typical image's shorter side.
      trained_blocks: How many of the last blocks train. With 0, features are computed once.
      tokens: How many tokens that side gets, unless `stride` is set.
      max_stride: Large images get more tokens than that, so as to keep the stride within this.
    """

    weights: Optional[str] = dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)
    stride: Optional[int] = None
    trained_blocks: int = 0
    tokens: int = 36
    max_stride: Optional[int] = None

    def check(self) -> None:
        self.at_least(2, "stride", "tokens", "max_stride")
        self.at_least(0, "trained_blocks")

    @property
    def size(self) -> Size:
        """The dimensions of the network that `weights` names."""
        return _read_config(self.weights) if self.weights else Size()

    def fitted(self, side: int, has_weights: bool) -> "DINOv2":
        stride = max(round(side / self.tokens), _MIN_STRIDE)
        return dataclasses.replace(
            self,
            stride=self.stride or min(stride, self.max_stride or stride),
            trained_blocks=self.trained_blocks if has_weights else self.size.num_hidden_layers,
        )

    def for_sparse_labels(self) -> "DINOv2":
        max_stride = self.max_stride and math.ceil(0.75 * self.max_stride)
        return dataclasses.replace(
            self, tokens=max(self.tokens, _MIN_SPARSE_TOKENS), max_stride=max_stride
        )

    def frozen_stride(self) -> Optional[int]:
        return None if self.trained_blocks else self.stride or self.size.patch_size

    def frozen_channels(self) -> Optional[int]:
        return None if self.trained_blocks else len(self._output_depths) * self.size.hidden_size

    @property
    def _output_depths(self) -> Set[int]:
        # The last two alone do as well on objects, but lose 4 points of IoU on hairlines.
        return {math.ceil(self.size.num_hidden_layers * quarter / 4) for quarter in (1, 2, 3, 4)}

    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        size, depth = self.size, self.size.num_hidden_layers
        rows, columns = self._grid(images)
        with layers.trained_if(self.trained_blocks >= depth):
            x = self._embed(images, rows, columns)
        output_depths = self._output_depths
        block_outputs = []
        for number in range(depth):
            trained = number >= depth - self.trained_blocks
            with tf.variable_scope(f"block{number}"), layers.trained_if(trained):
                x = transformer_block(
                    x, size.num_attention_heads, size.mlp_ratio, size.use_swiglu_ffn
                )
            if number + 1 in output_depths:
                block_outputs.append(x[:, 1 + size.num_register_tokens :])
        with layers.trained_if(self.trained_blocks > 0):
            tokens = layer_norm(tf.stack(block_outputs, 2), "layernorm")
        channels = len(block_outputs) * size.hidden_size
        return [
            images,
            tf.reshape(tokens, [images.shape.as_list()[0] or -1, rows, columns, channels]),
        ]

    def _grid(self, images: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        """Returns the rows and columns of tokens, as numbers if the images' size is static."""
        stride, (height, width) = self.stride or self.size.patch_size, images.shape.as_list()[1:3]
        if None not in (height, width):
            return max(int(height / stride + 0.5), 1), max(int(width / stride + 0.5), 1)
        exact_grid = tf.cast(tf.shape(images)[1:3], tf.float32) / stride
        exact_grid *= tf.minimum(1.0, tf.sqrt(_MAX_TOKENS / (exact_grid[0] * exact_grid[1])))
        grid = layers.size_constant(tf.maximum(tf.cast(exact_grid + 0.5, tf.int32), 1))
        return grid[0], grid[1]

    def _embed(self, images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        """Returns [N, tokens, width]: the class token, any registers, and then the patches."""
        size = self.size
        patch, width = size.patch_size, size.hidden_size
        resized = layers.resize(images, [rows * patch, columns * patch])
        with tf.variable_scope("patches"):
            kernel = _weight("kernel", [patch, patch, 3, width])
            patches = tf.nn.conv2d(resized, kernel, [1, patch, patch, 1], "VALID")
            patches = tf.nn.bias_add(patches, layers.vector("bias", width, 0))
        trained_grid = size.image_size // patch
        positions = _weight("position_embeddings", [1 + trained_grid**2, width])
        patches += layers.size_constant(_resize_positions(positions[1:], rows, columns, size))
        tokens = tf.reshape(patches, [images.shape.as_list()[0] or -1, rows * columns, width])
        first = _weight("cls_token", [1, width]) + positions[:1]
        if size.num_register_tokens:
            registers = _weight("register_tokens", [size.num_register_tokens, width])
            first = tf.concat([first, registers], 0)
        return tf.concat([first + tf.zeros_like(tokens[:, :1]), tokens], 1)

    def pretrained(self) -> str:
        return self.weights or _DEFAULT_WEIGHTS

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        converted = {}
        for name, value in tensors.items():
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            if name != "mask_token":
                axes: Sequence[int] = (2, 3, 1, 0) if value.ndim == 4 else range(value.ndim)[::-1]
                converted[name] = value[0] if value.ndim == 3 else value.transpose(*axes)
        return converted


def _resize_positions(
    positions: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, size: Size
) -> tf.Tensor:
    """Resizes the position embeddings [side * side, width] to [rows, columns, width]."""
    side, width = size.image_size // size.patch_size, size.hidden_size
    matrix = _antialiased_bicubic if size.interpolate_antialias else _bicubic
    by_row = tf.matmul(matrix(side, rows), tf.reshape(positions, [side, -1]))
    by_column = tf.transpose(tf.reshape(by_row, [rows, side, width]), [1, 0, 2])
    on_grid = tf.matmul(matrix(side, columns), tf.reshape(by_column, [side, -1]))
    return tf.transpose(tf.reshape(on_grid, [columns, rows, width]), [1, 0, 2])


def _bicubic(old: int, new: tf.Tensor) -> tf.Tensor:
    """Returns the [new, old] matrix of PyTorch's bicubic resize. TensorFlow's kernel differs."""
    sources = np.arange(-2, old + 2)
    weights = _cubic_kernel(_distances(old, new, sources), -0.75)
    return tf.matmul(weights, np.eye(old, dtype=np.float32)[sources.clip(0, old - 1)])


def _antialiased_bicubic(old: int, new: tf.Tensor) -> tf.Tensor:
    """The same with PyTorch's `antialias`, which has another kernel and widens it to shrink."""
    widening = tf.maximum(old / tf.cast(new, tf.float32), 1.0)
    weights = _cubic_kernel(_distances(old, new, np.arange(old)) / widening, -0.5)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _distances(old: int, new: tf.Tensor, sources: np.ndarray) -> tf.Tensor:
    """Returns [new, sources]: how many old cells lie between each new centre and each source."""
    centres = (tf.cast(tf.range(new), tf.float32) + 0.5) * (old / tf.cast(new, tf.float32)) - 0.5
    return tf.abs(centres[:, None] - sources.astype(np.float32))


def _cubic_kernel(distance: tf.Tensor, slope: float) -> tf.Tensor:
    """Keys's kernel, with this slope at a distance of 1."""
    # Each of its two pieces is zero at the distance where it is clamped.
    near, far = tf.minimum(distance, 1.0), tf.clip_by_value(distance, 1.0, 2.0)
    inner = ((slope + 2) * near - (slope + 3)) * near * near + 1
    return inner + slope * (((far - 5) * far + 8) * far - 4)


def _weight(name: str, shape: Sequence[int]) -> tf.Variable:
    """Returns a variable whose initial values are seeded by its full name."""
    seed = zlib.crc32(f"{tf.get_variable_scope().name}/{name}".encode())
    initializer = tf.truncated_normal_initializer(stddev=0.02, seed=seed)
    return tf.get_variable(name, shape, initializer=initializer)


def layer_norm(x: tf.Tensor, name: str) -> tf.Tensor:
    """Normalises the last axis, with a learned scale and offset in the scope `name`."""
    width = int(x.shape[-1])
    with tf.variable_scope(name):
        # OpenVINO fuses this into one op, but not with `rsqrt`, `square` or a scalar axis.
        centred = x - tf.reduce_mean(x, [-1], keepdims=True)
        deviation = tf.sqrt(tf.reduce_mean(centred**2, [-1], keepdims=True) + _EPSILON)
        return tf.nn.bias_add(
            centred / deviation * layers.vector("gamma", width, 1), layers.vector("beta", width, 0)
        )


def _dense(x: tf.Tensor, name: str, width: int) -> tf.Tensor:
    with tf.variable_scope(name):
        product = tf.matmul(x, _weight("kernel", [int(x.shape[-1]), width]))
        return tf.nn.bias_add(product, layers.vector("bias", width, 0))


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.matmul(tf.nn.softmax(tf.matmul(query, key)), value)


def _attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Dot-product attention. All tensors are [images * heads, tokens, head width]."""
    matrices, tokens, _ = query.shape.as_list()
    if tokens is None and matrices is not None:
        return _unrolled_attention(query, key, value)
    # Transposed here, as a matmul with `transpose_b` takes nearly twice as long.
    operands = query, tf.transpose(key, [0, 2, 1]), value
    if tokens is not None:
        return _attend(*operands)
    # A whole image has many tokens. One head at a time bounds the memory, and on a CPU a plain
    # matrix product is over twice as fast as a batched one.
    return tf.map_fn(
        lambda head: _attend(*head), operands, tf.float32, parallel_iterations=1, back_prop=False
    )


def _unrolled_attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """`_attention` for a known number of images, without the loop that other engines refuse.

    The keys are padded, as OpenVINO's products are up to three times as fast on aligned rows. A
    mask would take another pass over the weights, so the padding's share is divided out instead.
    """
    matrices, _, width = query.shape.as_list()
    added = _KEY_MULTIPLE - tf.shape(key)[1] % _KEY_MULTIPLE
    zeros = tf.zeros([matrices, added, width])
    # Centring changes no weight, and gives a zero key the mean score, so that its share is small.
    key = tf.concat([key - tf.reduce_mean(key, [1], keepdims=True), zeros], 1)
    operands = query, tf.transpose(key, [0, 2, 1]), tf.concat([value, zeros], 1)
    attended: List[tf.Tensor] = []
    last_weights: List[tf.Tensor] = []
    for head_query, head_key, head_value in zip(*map(tf.unstack, operands)):
        with tf.control_dependencies(attended[-1:] + last_weights[-1:]):
            weights = tf.nn.softmax(tf.matmul(head_query, head_key))
            attended.append(tf.matmul(weights, head_value))
            last_weights.append(weights[:, -1:])
    return tf.stack(attended) / (1 - tf.cast(added, tf.float32) * tf.stack(last_weights))


def transformer_block(tokens: tf.Tensor, heads: int, mlp_ratio: float, swiglu: bool) -> tf.Tensor:
    """Self-attention and an MLP, each after a layer norm and added back through a learned scale.

    Args:
      tokens: float32 [N, count, width].
      heads: The number of attention heads.
      mlp_ratio: The MLP's hidden width over `width`.
      swiglu: Whether the MLP is gated, with two thirds of that width. If not, it uses GELU.

    Returns:
      Tokens of the same shape.
    """
    width, count = int(tokens.shape[-1]), tokens.shape.as_list()[1] or tf.shape(tokens)[1]
    images = tokens.shape.as_list()[0] or -1
    matrices = max(images * heads, -1)
    x = tf.reshape(tokens, [-1, width])
    normed = layer_norm(x, "norm1")

    def project(name: str) -> tf.Tensor:
        split = tf.reshape(_dense(normed, name, width), [images, count, heads, width // heads])
        return tf.reshape(tf.transpose(split, [0, 2, 1, 3]), [matrices, count, width // heads])

    attended = _attention(
        project("query") * (width // heads) ** -0.5, project("key"), project("value")
    )
    by_head = tf.reshape(attended, [images, heads, count, width // heads])
    attended = _dense(tf.reshape(tf.transpose(by_head, [0, 2, 1, 3]), [-1, width]), "output", width)
    x += attended * layers.vector("layer_scale1", width, 1)
    normed, hidden = layer_norm(x, "norm2"), int(width * mlp_ratio)
    if swiglu:
        hidden = (int(hidden * 2 / 3) + 7) // 8 * 8
        gate, value = tf.split(_dense(normed, "weights_in", 2 * hidden), 2, axis=1)
        y = _dense(gate * tf.sigmoid(gate) * value, "weights_out", width)
    else:
        y = _dense(normed, "fc1", hidden)
        y = _dense(0.5 * y * (1 + tf.erf(y / 2**0.5)), "fc2", width)
    return tf.reshape(x + y * layers.vector("layer_scale2", width, 1), [images, count, width])
