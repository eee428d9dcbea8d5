"""Counts the instances of each class in a data set's labels, for `check`."""

from typing import Dict, NamedTuple, Sequence

from naive_student.input_fns import records


class InstanceStatistics(NamedTuple):
    """One class's instances in all labelled images.

    Attributes:
      total: Their number.
      most_in_an_image: The largest number in one image.
      mean_area: In pixels, at each image's own size.
      crowd_share: The share of the class's pixels that belong to no instance.
    """

    total: int
    most_in_an_image: int
    mean_area: int
    crowd_share: float


def by_class(data: records.Data) -> Dict[str, InstanceStatistics]:
    """Returns the statistics of each thing, from records that have not been shrunk."""
    labeled = [*data.train, *data.val, *data.test]
    return {
        class_.name: _of_class(labeled, index)
        for index, class_ in enumerate(data.classes)
        if class_.is_thing
    }


def _of_class(labeled: Sequence[records.Record], index: int) -> InstanceStatistics:
    with_instances = [record for record in labeled if record.instance_counts]
    counts = [record.instance_counts[index] for record in with_instances]
    area = sum(
        round(record.instance_shares[index] * record.size[0] * record.size[1])
        for record in with_instances
    )
    pixels = sum(record.pixels[index] for record in labeled)
    return InstanceStatistics(
        sum(counts),
        max(counts, default=0),
        round(area / max(sum(counts), 1)),
        round((pixels - area) / max(pixels, 1), 4),
    )
