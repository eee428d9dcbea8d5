"""The rule by which an image file becomes 8-bit RGB. It is chosen in training, and then stored."""

import dataclasses
from typing import Optional, Sequence

# Under this range, 16-bit values keep their high byte.
FULL_16_BITS = (0.0, 65535.0)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How image files are decoded.

    An image is "deep" if its values are anything but unsigned integers of up to 8 bits.

    Attributes:
      upright: Whether to apply a file's EXIF orientation.
      bands: The band that becomes grey, or the three that become red, green and blue, from 0.
        None takes the first three.
      value_range: The two values of a deep image that become 0 and 255. None if no training image
        was deep: each deep image is then scaled by its own values.
    """

    upright: bool = True
    bands: Optional[Sequence[int]] = None
    value_range: Optional[Sequence[float]] = None

    def __post_init__(self) -> None:
        # From gin or from JSON, the same rule must compare equal and give the same cache keys.
        if self.bands is not None:
            object.__setattr__(self, "bands", tuple(self.bands))
        if self.value_range is not None:
            object.__setattr__(self, "value_range", tuple(map(float, self.value_range)))


DEFAULT = Decoding()


def format_range(value_range: Sequence[float]) -> str:
    """Writes a range for a message: '-1000 to 150'."""
    return f"{value_range[0]:.10g} to {value_range[1]:.10g}"
