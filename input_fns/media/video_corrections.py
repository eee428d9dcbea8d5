"""Chooses the ffmpeg filters that give a video the colours and the shape that a player shows."""

import re
from typing import List, Sequence

from naive_student.input_fns import spec

DEINTERLACE = "yadif"

# ffmpeg takes video with no colour tag for BT.601 at any size, and players only up to PAL's.
_AS_BT709 = "setparams=colorspace=bt709"
_HD_LONGER_SIDE, _PAL_SHORTER_SIDE = 1280, 576
# Scaling to even sides leaves pixels that are a little off square, which nobody can see.
_SQUARE_TOLERANCE = 0.02
_HDR_TRANSFERS = ("arib-std-b67", "smpte2084")  # HLG and PQ.
# In nits, by ITU-R BT.2408: paper white, and the brightest highlight that is kept.
_HDR_WHITE, _HDR_PEAK = 203, 1000
_ROTATION_FILTERS = {90: ["transpose=cclock"], 180: ["hflip", "vflip"], 270: ["transpose=clock"]}


def filters_for(description: str, size: spec.Size, has_fields: bool) -> List[str]:
    """Returns the filters that a video needs, which are none for an ordinary one.

    Fields are rows of the stored frame, so any rotation comes last, in place of ffmpeg's own.

    Args:
      description: The lines of ffmpeg's log on the video stream.
      size: The stored frames' height and width.
      has_fields: Whether it is interlaced.
    """
    stream_line = description.splitlines()[0]
    filters = [DEINTERLACE] if has_fields else []
    is_hd = max(size) >= _HD_LONGER_SIDE or min(size) > _PAL_SHORTER_SIDE
    transfer = next((name for name in _HDR_TRANSFERS if name in stream_line), None)
    if transfer:
        filters += _tone_mapping(transfer)
    elif is_hd and _lacks_color_matrix(stream_line):
        filters.append(_AS_BT709)
    # The container's pixel shape comes after the codec's, and overrides it.
    pixel_shapes = re.findall(r"SAR ([1-9]\d*):([1-9]\d*)", stream_line)
    width, height = map(int, pixel_shapes[-1]) if pixel_shapes else (1, 1)
    if abs(width / height - 1) > _SQUARE_TOLERANCE:
        filters += [f"scale=round(iw*{width}/{height}):ih", "setsar=1"]
    rotation = re.search(r"rotation of (-?[\d.]+) degrees", description)
    if rotation and replace_autorotation(filters):
        filters += _ROTATION_FILTERS.get(round(float(rotation[1])) % 360, [])
    return filters


def replace_autorotation(filters: Sequence[str]) -> bool:
    """Whether these filters need the frame as it is stored, and so rotate it themselves."""
    return any(name != _AS_BT709 for name in filters)


def _lacks_color_matrix(stream_line: str) -> bool:
    """Reads a pixel format such as 'yuv420p(tv, bt709/unknown/unknown)', whose matrix is first."""
    if re.search("Video: (vp8|mjpeg)", stream_line):  # Their standards know only BT.601.
        return False
    pixel_format = re.search(r", (?:yuv|yuyv|uyvy|nv)\w+(\(.*?\))?", stream_line)
    matrix = r"[( ](bt\d|smpte|fcc|ycgco|gbr)"
    return pixel_format is not None and not re.search(matrix, pixel_format[1] or "")


def _tone_mapping(transfer: str) -> List[str]:
    """Returns filters from HDR to BT.709, which keep midtones and compress only highlights."""
    return [
        f"zscale=tin={transfer}:min=2020_ncl:pin=2020:t=linear:npl={_HDR_WHITE}",
        "format=gbrpf32le",
        "zscale=tin=linear:pin=2020:t=linear:p=709",
        f"tonemap=mobius:param=0.7:desat=0:peak={_HDR_PEAK / _HDR_WHITE:.2f}",
        "zscale=tin=linear:pin=709:t=709:p=709",
        "format=gbrp",
    ]
