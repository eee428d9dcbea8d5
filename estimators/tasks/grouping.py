"""Turns one image's probabilities, heatmap and offsets into segments, inside the graph."""

from typing import Dict, NamedTuple, Sequence

from naive_student.compat import tf
from naive_student.input_fns import spec

# Distances are taken for this many pixels at a time, which bounds the memory.
_CHUNK = 8192
_FAR_AWAY = 1e7


class Centers(NamedTuple):
    places: tf.Tensor  # Float [K, 2], as (y, x).
    heats: tf.Tensor  # [K].


def find_centers(heat: tf.Tensor, threshold: float, side: int, limit: int) -> Centers:
    """Returns the hottest local peaks of a heatmap [H, W, 1]."""

    def is_highest(values: tf.Tensor) -> tf.Tensor:
        pooled = tf.nn.max_pool(values[None], [1, side, 1, 1], [1, 1, 1, 1], "SAME")
        return values >= tf.nn.max_pool(pooled, [1, 1, side, 1], [1, 1, 1, 1], "SAME")[0]

    is_peak = is_highest(heat) & (heat > threshold)
    # Equally hot neighbours would split an instance, so only the last of them stays.
    ranks = tf.reshape(tf.cumsum(tf.reshape(tf.cast(is_peak, tf.float32), [-1])), tf.shape(heat))
    places = tf.where(is_peak & is_highest(ranks * tf.cast(is_peak, tf.float32)))
    heats = tf.gather_nd(heat, places)
    heats, order = tf.nn.top_k(heats, tf.minimum(limit, tf.size(heats)))
    return Centers(tf.cast(tf.gather(places, order)[:, :2], tf.float32), tf.minimum(heats, 1.0))


def _nearest(points: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    def of_chunk(chunk: tf.Tensor) -> tf.Tensor:
        down, across = (
            tf.squared_difference(chunk[:, axis, None], places[:, axis]) for axis in (0, 1)
        )
        return tf.argmin(down + across, 1, output_type=tf.int32)

    count = tf.shape(points)[0]
    chunks = tf.reshape(tf.pad(points, [[0, _CHUNK - count % _CHUNK], [0, 0]]), [-1, _CHUNK, 2])
    found = tf.map_fn(of_chunk, chunks, tf.int32, parallel_iterations=1, back_prop=False)
    return tf.reshape(found, [-1])[:count]


def group(
    probabilities: tf.Tensor,
    offsets: tf.Tensor,
    centers: Centers,
    is_thing: Sequence[bool],
    stuff_area: tf.Tensor,
) -> Dict[str, tf.Tensor]:
    """Gives each thing pixel to the centre nearest to where it points.

    Returns:
      'labels', 'instances' (0, or 1…n) and 'confidence', each [H, W]. An instance has the class of
      most of its pixels. Its confidence is its mean probability of that class times its centre's
      heat. Small stuff is void, and so are things in an image without a centre.
    """
    class_count = len(is_thing)
    classes = tf.argmax(probabilities, 2, output_type=tf.int32)
    pixels = tf.cast(
        tf.where(tf.gather(is_thing, classes) & (tf.size(centers.heats) > 0)), tf.int32
    )
    # A centre that no pixel chooses keeps every tensor below from being empty.
    places = tf.pad(centers.places, [[0, 1], [0, 0]], constant_values=_FAR_AWAY)
    heats = tf.pad(centers.heats, [[0, 1]])
    count = tf.size(heats)

    owners = _nearest(tf.cast(pixels, tf.float32) + tf.gather_nd(offsets, pixels), places)
    ballots = owners * class_count + tf.gather_nd(classes, pixels)
    votes = tf.reshape(
        tf.unsorted_segment_sum(tf.ones_like(owners), ballots, count * class_count),
        [-1, class_count],
    )
    elected = tf.gather(tf.argmax(votes, 1, output_type=tf.int32), owners)
    sureness = tf.gather_nd(probabilities, tf.concat([pixels, elected[:, None]], 1))
    scores = tf.unsorted_segment_mean(sureness, owners, count) * heats
    numbers = tf.cumsum(tf.minimum(tf.reduce_sum(votes, 1), 1))

    def as_map(values: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(pixels, values, tf.shape(classes))

    instances = as_map(tf.gather(numbers, owners))
    areas = tf.unsorted_segment_sum(tf.ones_like(classes), classes, class_count)
    is_kept = ~tf.constant(is_thing) & (tf.cast(areas, tf.float32) >= stuff_area)
    stuff = tf.gather(
        tf.where(is_kept, tf.range(class_count), tf.fill([class_count], spec.VOID)), classes
    )
    return {
        "labels": tf.where(instances > 0, as_map(elected), stuff),
        "instances": instances,
        "confidence": tf.where(
            instances > 0, as_map(tf.gather(scores, owners)), tf.reduce_max(probabilities, 2)
        ),
    }
