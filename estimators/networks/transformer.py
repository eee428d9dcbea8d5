"""The layers of a vision transformer: layer norm, self-attention and the block that joins them."""

import zlib
from typing import List, Sequence

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers

_EPSILON = 1e-6
_KEY_MULTIPLE = 32  # So many bfloat16 values fill a cache line.


def weight(name: str, shape: Sequence[int]) -> tf.Variable:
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
        product = tf.matmul(x, weight("kernel", [int(x.shape[-1]), width]))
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


def block(tokens: tf.Tensor, heads: int, mlp_ratio: float, swiglu: bool) -> tf.Tensor:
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
