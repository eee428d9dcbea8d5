"""Finds out how a video is stored: its length and rate, what it needs to look right, and its end.

The bundled ffmpeg comes without ffprobe, so the facts are read from ffmpeg's own log.
"""

import os
import re
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

from naive_student.input_fns.media import ffmpeg, images, video_corrections

# A rate or a length that is further than this share from the header's is not the header's.
_TIMING_TOLERANCE = 0.05
_SAMPLE_SECONDS = 120
# These have no index, so a seek lands on the next key frame, which should be only seconds away.
_UNINDEXED_CONTAINERS, _MAX_KEY_FRAME_SECONDS = ("mpeg", "mpegts"), 3
_BARE_STREAMS = ("h264", "hevc", "m4v", "mpegvideo")
# An MPEG-TS packet's size in bytes, and how far from its end its sync byte is: plain, with the
# time code of .m2ts before it, and with error correction after it.
_TS_PACKETS = ((188, 188), (192, 188), (204, 204))
_TS_SYNC_BYTE = 0x47


class Info(NamedTuple):
    """What is known about a video before it is decoded.

    Attributes:
      seconds: Its length.
      fps: Its mean frame rate.
      is_variable_rate: Whether some seconds have more frames than others.
      is_seekable: Whether ffmpeg can jump to a time in it, and land close by.
      container: ffmpeg's name for the file format, such as 'mov' or 'mpegts'.
      corrections: The ffmpeg filters that make its frames look as in a player, rotation included.
        There are none for ordinary video, which ffmpeg rotates by itself.
    """

    seconds: float
    fps: float
    is_variable_rate: bool = False
    is_seekable: bool = True
    container: str = ""
    corrections: Tuple[str, ...] = ()


class _Packets(NamedTuple):
    """A video stream's packets: how many there are, how many are key frames, and their span."""

    total: int
    key_frames: int
    seconds: float


def probe(path: Path) -> Info:
    """Describes a video, from its header, its first frame and the times of its packets.

    Raises:
      InputError: If it is no readable video, or its frames are over the pixel limit.
    """
    header = ffmpeg.run(*ffmpeg.input_options(path)).stderr
    stream = re.search(r"Stream #.*Video: .*?, (\d+)x(\d+).*?([\d.]+k?) (?:fps|tbr).*", header)
    if not stream:
        cause = "it has no video stream" if "Duration:" in header else header
        raise ffmpeg.unreadable_error(path, cause)
    images.check_size(path, (int(stream[2]), int(stream[1])))
    # The stream's line, and those below it on its metadata and its rotation.
    description = re.split(r"\n\s*Stream #", header[stream.start() :])[0]
    is_interlaced = video_corrections.is_interlaced(path, stream[0])
    container = "".join(re.findall(r"^Input #0, (\w+)", header, re.MULTILINE))
    stated_seconds = _last_time("Duration: ", header)
    stated = Info(
        stated_seconds or _unstated_length(path),
        _rate(stream[3]),
        is_seekable=container not in _BARE_STREAMS,
        container=container,
        corrections=tuple(video_corrections.filters_for(description, is_interlaced)),
    )
    if container == "mov" and stated_seconds:
        # The index lists every frame, so the stated rate is the mean. `tbr` is the usual rate.
        usual_rates = map(_rate, re.findall(r"([\d.]+k?) tbr", stream[0]))
        is_variable = any(rate > stated.fps and _differ(rate, stated.fps) for rate in usual_rates)
        return stated._replace(is_variable_rate=is_variable)
    return _with_measured_timing(path, stated, is_interlaced)


def _last_time(prefix: str, log: str) -> Optional[float]:
    """Returns the last time that follows `prefix` in a log, in seconds."""
    times = re.findall(prefix + r"(\d+):(\d+):([\d.]+)", log)
    if not times:
        return None
    hours, minutes, seconds = map(float, times[-1])
    return 3600 * hours + 60 * minutes + seconds


def _unstated_length(path: Path) -> float:
    """Reads through a recording that was streamed to disk, and returns its seconds."""
    log = ffmpeg.run(*ffmpeg.input_options(path), "-map", "0:v:0", "-c", "copy", "-f", "null", "-")
    seconds = _last_time("time=", log.stderr)
    if seconds is None:
        seconds = _count_packets(path).seconds
        if not seconds:
            raise ffmpeg.unreadable_error(path, "its length is unknown")
    return seconds


def _rate(text: str) -> float:
    return float(text.replace("k", "e3"))


def _differ(measured: float, stated: float) -> bool:
    return abs(measured - stated) > _TIMING_TOLERANCE * stated


def _with_measured_timing(path: Path, stated: Info, is_interlaced: bool) -> Info:
    """Corrects a header that gives only a nominal rate, or too short a length.

    MPEG-TS files that were joined end to end state the length of one part. The whole file is read
    only if its start shows the need.
    """

    def corrected(packets: _Packets) -> Info:
        info, expected = stated, packets.seconds * stated.fps
        if packets.seconds > stated.seconds + 1 and _differ(packets.seconds, stated.seconds):
            info = info._replace(seconds=packets.seconds, is_seekable=False)
        is_off_rate = abs(packets.total - expected) > 2 and _differ(packets.total, expected)
        # Interlaced video may have a packet for each field, so its packets are not its frames.
        if is_off_rate and packets.seconds and not is_interlaced:
            info = info._replace(fps=packets.total / packets.seconds, is_variable_rate=True)
        return info

    sample = _count_packets(path, "-t", str(_SAMPLE_SECONDS))
    has_few_key_frames = sample.seconds > _MAX_KEY_FRAME_SECONDS * sample.key_frames
    if stated.container in _UNINDEXED_CONTAINERS and has_few_key_frames:
        stated = stated._replace(is_seekable=False)
    return stated if corrected(sample) == stated else corrected(_count_packets(path))


def _list_packets(path: Path, *limit: str) -> str:
    copy = ["-map", "0:v:0", "-c", "copy", "-copyinkf", *limit, "-f", "framecrc", "-"]
    return ffmpeg.run("-v", "quiet", *ffmpeg.input_options(path), *copy).stdout


def display_times(path: Path) -> List[float]:
    """Returns the second at which each frame is shown, in order, or nothing if that is unknown."""
    listing = _list_packets(path)
    time_base = re.search(r"#tb 0: (\d+)/(\d+)", listing)
    ticks = map(int, re.findall(r"^0, +-?\d+, +(\d+)", listing, re.MULTILINE))
    return (
        [tick * int(time_base[1]) / int(time_base[2]) for tick in sorted(ticks)]
        if time_base
        else []
    )


def _count_packets(path: Path, *limit: str) -> _Packets:
    """Reads through the video stream, as far as ffmpeg's options in `limit` say, undecoded."""
    listing = _list_packets(path, *limit)
    time_base = re.search(r"#tb 0: (\d+)/(\d+)", listing)
    # A line has the stream, the decoding time, the display time and the duration.
    lines = re.findall(r"^0, +(-?\d+), +-?\d+, +(\d+)", listing, re.MULTILINE)
    # An unknown time is written as the lowest 64-bit number.
    packets = [(int(time), int(duration)) for time, duration in lines if int(time) > -(2**62)]
    if not time_base or not packets:
        return _Packets(0, 0, 0.0)
    ticks = sum(max(packets)) - min(packets)[0]
    key_frames = len(lines) - listing.count(", F=0x0")
    return _Packets(len(lines), key_frames, ticks * int(time_base[1]) / int(time_base[2]))


def breaks_off(path: Path, info: Info) -> bool:
    """Whether the file ends inside a packet, or before those that its header promises.

    The number of frames cannot tell: the rate may vary, and the sound may outlast the picture.
    """
    if info.container == "mpegts":
        return _ends_inside_ts_packet(path)
    source = ["-fflags", "+discardcorrupt", *ffmpeg.input_options(path)]
    copy = ["-map", "0:v:0", "-map", "0:a?", "-c", "copy", "-f", "null", "-"]
    log = ffmpeg.run("-v", "warning", *source, *copy).stderr
    signs = r"^\[.*\] .*(partial file|ended prematurely|corrupted packet|Packet corrupt)"
    return bool(re.search(signs, log, re.MULTILINE))


def _ends_inside_ts_packet(path: Path) -> bool:
    with open(path, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 1024))
        tail = stream.read()
    is_padding = len(set(tail)) == 1  # Some cameras record into a file of a fixed size.
    return not is_padding and not any(
        set(tail[-sync_from_end::-size]) == {_TS_SYNC_BYTE} for size, sync_from_end in _TS_PACKETS
    )
