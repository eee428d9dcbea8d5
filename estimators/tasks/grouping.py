"""Panoptic post-processing, inside the graph: groups one image's pixels into instances.

It finds the centres in a heatmap, and gives each pixel to the one that its offset points to.
"""

from typing import Dict, NamedTuple, Sequence, Tuple, Union

from naive_student.base.compat import tf
from naive_student.input_fns import spec

# This many distances are taken at a time, whatever the numbers of pixels and centres.
_DISTANCES_PER_CHUNK = 1 << 18
_FAR_AWAY = 1e7


class Centers(NamedTuple):
    """The centres of an image's instances.

    Attributes:
      positions: float32 [K, 2], as (y, x) in pixels.
      scores: float32 [K]: the heatmap's value at each, at most 1.
    """

    positions: tf.Tensor
    scores: tf.Tensor


def find_centers(heatmap: tf.Tensor, threshold: float, side: int, limit: int) -> Centers:
    """Finds a heatmap's local maxima by non-maximum suppression.

    Args:
      heatmap: float32 [H, W, 1].
      threshold: The value that a centre must exceed.
      side: Of the square in which a centre must be the maximum, in pixels.
      limit: The most centres to return.

    Returns:
      The centres, by falling score.
    """

    def is_highest(values: tf.Tensor) -> tf.Tensor:
        pooled = tf.nn.max_pool(values[None], [1, side, 1, 1], [1, 1, 1, 1], "SAME")
        return values >= tf.nn.max_pool(pooled, [1, 1, side, 1], [1, 1, 1, 1], "SAME")[0]

    is_peak = is_highest(heatmap) & (heatmap > threshold)
    # Neighbours of equal value would split an instance, so only the last of them stays.
    ranks = tf.reshape(tf.cumsum(tf.reshape(tf.cast(is_peak, tf.float32), [-1])), tf.shape(heatmap))
    positions = tf.where(is_peak & is_highest(ranks * tf.cast(is_peak, tf.float32)))
    center_scores = tf.gather_nd(heatmap, positions)
    center_scores, order = tf.nn.top_k(center_scores, tf.minimum(limit, tf.size(center_scores)))
    positions = tf.cast(tf.gather(positions, order)[:, :2], tf.float32)
    return Centers(positions, tf.minimum(center_scores, 1.0))


def _assign(
    points: tf.Tensor, values: tf.Tensor, positions: tf.Tensor
) -> Tuple[tf.Tensor, tf.Tensor]:
    """Gives each point to the nearest position, and sums the points' values for each position.

    The sums are products in the same loop, as ONNX pads a segment sum to its largest segment.

    Args:
      points: float32 [P, 2].
      values: float32 [P, V].
      positions: float32 [K, 2].

    Returns:
      Each point's index into `positions`, int32 [P], and the sums, float32 [K, V].
    """
    count, center_count = tf.shape(points)[0], tf.shape(positions)[0]
    chunk_size = _DISTANCES_PER_CHUNK // center_count + 1
    chunk_count = count // chunk_size + 1
    padding = [[0, chunk_count * chunk_size - count], [0, 0]]
    points, values = (
        tf.reshape(tf.pad(rows, padding), [chunk_count, chunk_size, int(rows.shape[1])])
        for rows in (points, values)
    )

    def assign_chunk(index: tf.Tensor, nearest: tf.TensorArray, sums: tf.Tensor) -> Tuple:
        chunk = tf.gather(points, index)
        dy_squared, dx_squared = (
            tf.squared_difference(chunk[:, axis, None], positions[:, axis]) for axis in (0, 1)
        )
        chosen = tf.argmin(dy_squared + dx_squared, 1, output_type=tf.int32)
        is_chosen = tf.cast(tf.equal(tf.range(center_count)[:, None], chosen), tf.float32)
        sums += tf.matmul(is_chosen, tf.gather(values, index))
        return index + 1, nearest.write(index, chosen), sums

    _, nearest, sums = tf.while_loop(
        lambda index, *_: index < chunk_count,
        assign_chunk,
        (0, tf.TensorArray(tf.int32, chunk_count), tf.zeros([center_count, tf.shape(values)[2]])),
        parallel_iterations=1,
        back_prop=False,
    )
    return tf.reshape(nearest.stack(), [-1])[:count], sums


def group(
    probabilities: tf.Tensor,
    offsets: tf.Tensor,
    centers: Centers,
    is_thing: Sequence[bool],
    stuff_area: tf.Tensor,
    thing_area: Union[tf.Tensor, float],
) -> Dict[str, tf.Tensor]:
    """Gives each thing pixel to the centre nearest to where it points.

    Args:
      probabilities: float32 [H, W, classes].
      offsets: float32 [H, W, 2]: from each pixel to its centre, as (y, x) in pixels.
      centers: From `find_centers`, in the same pixels.
      is_thing: For each class, whether it has instances.
      stuff_area: The least area of a stuff class, in pixels.
      thing_area: That of an instance.

    Returns:
      'labels', 'instances' (0, or 1…n) and 'confidence', each [H, W]. An instance has the class of
      most of its pixels. Its confidence is its mean probability of that class times its centre's
      score. Small stuff and small instances are void, and so are things in an image with no centre.
    """
    class_count = len(is_thing)
    classes = tf.argmax(probabilities, 2, output_type=tf.int32)
    pixels = tf.cast(
        tf.where(tf.gather(is_thing, classes) & (tf.size(centers.scores) > 0)), tf.int32
    )
    # A centre that no pixel chooses keeps every tensor below from being empty.
    positions = tf.pad(centers.positions, [[0, 1], [0, 0]], constant_values=_FAR_AWAY)
    center_scores = tf.pad(centers.scores, [[0, 1]])

    one_hot = tf.gather(tf.eye(class_count), tf.gather_nd(classes, pixels))
    nearest, sums = _assign(
        tf.cast(pixels, tf.float32) + tf.gather_nd(offsets, pixels),
        tf.concat([one_hot, tf.gather_nd(probabilities, pixels)], 1),
        positions,
    )
    votes, summed_probabilities = sums[:, :class_count], sums[:, class_count:]
    sizes = tf.reduce_sum(votes, 1)
    majority = tf.argmax(votes, 1, output_type=tf.int32)
    support = tf.reduce_sum(summed_probabilities * tf.gather(tf.eye(class_count), majority), 1)
    scores = support / tf.maximum(sizes, 1.0) * center_scores
    # Numbered from 1, leaving out the centres with too few pixels.
    is_instance = tf.cast(sizes >= tf.maximum(thing_area, 1.0), tf.int32)
    numbers = tf.cumsum(is_instance) * is_instance

    def as_map(by_center: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(pixels, tf.gather(by_center, nearest), tf.shape(classes))

    instances = as_map(numbers)
    flat_classes = tf.reshape(classes, [-1])
    areas = tf.unsorted_segment_sum(tf.ones_like(flat_classes), flat_classes, class_count)
    is_kept = ~tf.constant(is_thing) & (tf.cast(areas, tf.float32) >= stuff_area)
    stuff = tf.gather(
        tf.where(is_kept, tf.range(class_count), tf.fill([class_count], spec.VOID)), classes
    )
    return {
        "labels": tf.where(instances > 0, as_map(majority), stuff),
        "instances": instances,
        "confidence": tf.where(instances > 0, as_map(scores), tf.reduce_max(probabilities, 2)),
    }
