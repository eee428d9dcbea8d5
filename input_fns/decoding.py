"""The rule by which an image file becomes 8-bit RGB. It is chosen in training, and then stored."""

import dataclasses
from typing import Optional, Sequence


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How image files are decoded.

    Attributes:
      upright: Whether to apply a file's EXIF orientation.
      bands: The bands that become red, green and blue, from 0.
      value_range: The two values of an image deeper than 8 bits that become 0 and 255.
    """

    upright: bool = True
    bands: Optional[Sequence[int]] = None
    value_range: Optional[Sequence[float]] = None


DEFAULT = Decoding()
