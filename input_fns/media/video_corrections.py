"""Chooses the ffmpeg filters that make interlaced, HDR and anamorphic video look as in a player."""

import re
from pathlib import Path
from typing import List

from naive_student.input_fns.media import ffmpeg

DEINTERLACE = "yadif"

# Scaling to even sides leaves pixels that are a little off square, which nobody can see.
_SQUARE_TOLERANCE = 0.02
_HDR_TRANSFERS = ("arib-std-b67", "smpte2084")  # HLG and PQ.
# In nits, by ITU-R BT.2408: paper white, and the brightest highlight that is kept.
_HDR_WHITE, _HDR_PEAK = 203, 1000
_ROTATION_FILTERS = {90: ["transpose=cclock"], 180: ["hflip", "vflip"], 270: ["transpose=clock"]}


def is_interlaced(path: Path, stream_line: str) -> bool:
    """Whether the header or the first frame says so. H.264 often says it only in its frames."""
    if re.search(r"(top|bottom)( coded)? first", stream_line):
        return True
    first_frame = ["-map", "0:v:0", "-vf", "showinfo", "-frames:v", "1", "-f", "null", "-"]
    log = ffmpeg.run(*ffmpeg.input_options(path), *first_frame).stderr
    return bool(re.search(r"showinfo.* n: +0 .* i:[TB] ", log))


def filters_for(description: str, has_fields: bool) -> List[str]:
    """Returns the filters that a video needs, which are none for an ordinary one.

    Fields are rows of the stored frame, so any rotation comes last, in place of ffmpeg's own.

    Args:
      description: The lines of ffmpeg's log on the video stream.
      has_fields: Whether it is interlaced.
    """
    stream_line = description.splitlines()[0]
    filters = [DEINTERLACE] if has_fields else []
    for transfer in _HDR_TRANSFERS:
        if transfer in stream_line:
            filters += _tone_mapping(transfer)
    # The container's pixel shape comes after the codec's, and overrides it.
    pixel_shapes = re.findall(r"SAR ([1-9]\d*):([1-9]\d*)", stream_line)
    width, height = map(int, pixel_shapes[-1]) if pixel_shapes else (1, 1)
    if abs(width / height - 1) > _SQUARE_TOLERANCE:
        filters += [f"scale=round(iw*{width}/{height}):ih", "setsar=1"]
    rotation = re.search(r"rotation of (-?[\d.]+) degrees", description)
    if filters and rotation:
        filters += _ROTATION_FILTERS.get(round(float(rotation[1])) % 360, [])
    return filters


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
