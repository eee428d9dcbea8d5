"""Starts ffmpeg, and finds out how a video is stored: its length, times, looks and end."""

import contextlib
import fcntl
import functools
import os
import re
import subprocess
from pathlib import Path
from typing import IO, Dict, List, NamedTuple, Optional, Sequence, Tuple

import imageio_ffmpeg
import numpy as np
import threadpoolctl

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.media import images

# Playlists can pass for video and name other files or hosts, so only real containers are opened.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,m4v,h264,hevc"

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
# A rate or a length that is further than this share from the header's is not the header's.
_TIMING_TOLERANCE = 0.05
_SAMPLE_SECONDS = 120
# These have no index, so a seek lands on the next key frame, which should be only seconds away.
UNINDEXED_CONTAINERS, _MAX_KEY_FRAME_SECONDS = ("mpeg", "mpegts"), 3
BARE_STREAMS = ("h264", "hevc", "m4v", "mpegvideo")
# An MPEG-TS packet's size in bytes, and how far from its end its sync byte is: plain, with the
# time code of .m2ts before it, and with error correction after it.
_TS_PACKETS = ((188, 188), (192, 188), (204, 204))
_TS_SYNC_BYTE = 0x47
_KEY_FLAG, _DISCARD_FLAG = 0x1, 0x4
# By default, ffmpeg closes any longer gap in these containers, as a jump of the clock.
_DEFAULT_MAX_GAP_SECONDS = 10
_F_SETPIPE_SZ = 1031  # Python has this name from 3.10.
CONTAINERS_WITH_JUMPS = (*UNINDEXED_CONTAINERS, "ogg")
_ROUNDING_SECONDS = 1e-4


def command(*arguments: str) -> List[str]:
    """Returns the command line that runs ffmpeg with these arguments."""
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-nostdin", *arguments]


def environment() -> Dict[str, str]:
    """Returns the environment for ffmpeg's process."""
    # MPEG-TS names its channels in a legacy character set. To convert them, a static ffmpeg loads
    # the system's gconv modules, which are for another C library, and crashes. With any
    # GCONV_PATH it does not read the cache that lists them.
    return {**os.environ, "GCONV_PATH": os.devnull}


def single_blas_thread() -> threadpoolctl.threadpool_limits:
    """Lets one thread start ffmpeg while another multiplies matrices, from now on or as a context.

    Python 3.7 forks to start a process, and that deadlocks OpenBLAS's threads if they are busy.
    """
    return threadpoolctl.threadpool_limits(1, "blas")


def run(*arguments: str) -> "subprocess.CompletedProcess[str]":
    """Runs ffmpeg to its end, and returns its output and its log, whatever its exit status."""
    return subprocess.run(
        command(*arguments),
        capture_output=True,
        env=environment(),
        encoding="utf-8",
        errors="replace",
        check=False,
    )


@functools.lru_cache(maxsize=1)
def passthrough_option() -> List[str]:
    """Returns the option that neither repeats nor drops frames. Old and new ffmpegs differ."""
    return ["-fps_mode" if "-fps_mode" in run("-h", "long").stdout else "-vsync", "passthrough"]


def input_options(path: Path) -> List[str]:
    """Returns the options that open a video file, and nothing that it refers to."""
    whitelists = ["-protocol_whitelist", "file", "-format_whitelist", CONTAINERS]
    return [*whitelists, "-i", f"file:{path.absolute()}"]


def unreadable_error(path: Path, log: str) -> errors.InputError:
    """Returns the error for a video that gives no frames. The log's last line is the cause."""
    lines = log.strip().splitlines()
    cause = lines[-1].rpartition(": ")[2] if lines else "it has no frames"
    if "moov atom not found" in log:
        cause = "it has no index, as when a recording or a copy is cut short"
    return errors.InputError(f"{path} cannot be read as a video ({cause}). Replace or remove it.")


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


class Info(NamedTuple):
    """What is known about a video before it is decoded.

    Attributes:
      path: The file.
      modified_ns: When it was written, so that nothing is remembered of an earlier one.
      seconds: Its length.
      fps: Its mean frame rate.
      is_variable_rate: Whether some seconds have more frames than others.
      is_seekable: Whether ffmpeg can jump to a time in it, and land close by.
      container: ffmpeg's name for the file format, such as 'mov' or 'mpegts'.
      corrections: The ffmpeg filters that make its frames look as in a player. There are none for
        ordinary video.
      is_interlaced: Whether each frame is two fields.
      start: The decoder's time for the first frame, in seconds.
    """

    path: Path
    modified_ns: int
    seconds: float
    fps: float
    is_variable_rate: bool = False
    is_seekable: bool = True
    container: str = ""
    corrections: Tuple[str, ...] = ()
    is_interlaced: bool = False
    start: float = 0.0


class FirstFrame(NamedTuple):
    """The decoder's time for a frame, in seconds, and whether that frame is two fields."""

    seconds: float
    is_interlaced: bool


class Packets(NamedTuple):
    """A video stream's packets, in the file's order.

    Attributes:
      decoded: float [packets], each one's decoding time in seconds, or NaN if it has none.
      shown: The same for its display time.
      is_key: bool [packets], whether each is a key frame.
      is_edited_out: bool [packets], whether an edit list hides each one's frame.
      seconds: Their span.
    """

    decoded: np.ndarray
    shown: np.ndarray
    is_key: np.ndarray
    is_edited_out: np.ndarray
    seconds: float


def probe(path: Path) -> Info:
    """Describes a video, from its header, its first frame and the times of its packets.

    Raises:
      InputError: If it is no readable video, or its frames are over the pixel limit.
    """
    header = run(*input_options(path)).stderr
    stream = re.search(r"Stream #.*Video: .*?, (\d+)x(\d+).*?([\d.]+k?) (?:fps|tbr).*", header)
    if not stream:
        cause = "it has no video stream" if "Duration:" in header else header
        raise unreadable_error(path, cause)
    size = int(stream[2]), int(stream[1])
    images.check_size(path, size)
    # The stream's line, and those below it on its metadata and its rotation.
    description = re.split(r"\n\s*Stream #", header[stream.start() :])[0]
    first = first_frame(path)
    # H.264 often says it only in its frames.
    is_interlaced = first.is_interlaced or bool(
        re.search(r"(top|bottom)( coded)? first", stream[0])
    )
    container = "".join(re.findall(r"^Input #0, (\w+)", header, re.MULTILINE))
    stated_seconds = _last_time("Duration: ", header)
    # A seek to its start gives a later frame, or a broken one.
    is_reordered_avi = container == "avi" and first.seconds > 0
    stated = Info(
        path,
        path.stat().st_mtime_ns,
        stated_seconds or _unstated_length(path),
        _rate(stream[3]),
        is_seekable=container not in BARE_STREAMS and not is_reordered_avi,
        container=container,
        corrections=tuple(filters_for(description, size, is_interlaced)),
        is_interlaced=is_interlaced,
        start=first.seconds,
    )
    if container == "mov" and stated_seconds:
        # The index lists every frame, so the stated rate is the mean. `tbr` is the usual rate.
        usual_rates = map(_rate, re.findall(r"([\d.]+k?) tbr", stream[0]))
        is_variable = any(rate > stated.fps and _differ(rate, stated.fps) for rate in usual_rates)
        return stated._replace(is_variable_rate=is_variable)
    return _with_measured_timing(stated)


def first_frame(path: Path, *options: str) -> FirstFrame:
    """Decodes one frame, with ffmpeg's output options. Without a frame, the time is 0."""
    output = ["-map", "0:v:0", *options, "-vf", "showinfo", "-frames:v", "1", "-f", "null", "-"]
    log = run(*input_options(path), *output).stderr
    line = "".join(re.findall(r"showinfo.* n: +0 .*", log))
    seconds = re.search(r"pts_time:(-?\d\S*)", line)
    return FirstFrame(float(seconds[1]) if seconds else 0.0, bool(re.search(" i:[TB] ", line)))


def _last_time(prefix: str, log: str) -> Optional[float]:
    """Returns the last time that follows `prefix` in a log, in seconds."""
    times = re.findall(prefix + r"(\d+):(\d+):([\d.]+)", log)
    if not times:
        return None
    hours, minutes, seconds = map(float, times[-1])
    return 3600 * hours + 60 * minutes + seconds


def _unstated_length(path: Path) -> float:
    """Reads through a recording that was streamed to disk, and returns its seconds."""
    log = run(*input_options(path), "-map", "0:v:0", "-c", "copy", "-f", "null", "-")
    seconds = _last_time("time=", log.stderr)
    if seconds is None:
        seconds = list_packets(path).seconds
        if not seconds:
            raise unreadable_error(path, "its length is unknown")
    return seconds


def _rate(text: str) -> float:
    return float(text.replace("k", "e3"))


def _differ(measured: float, stated: float) -> bool:
    return abs(measured - stated) > _TIMING_TOLERANCE * stated


def _with_measured_timing(stated: Info) -> Info:
    """Corrects a header that gives only a nominal rate, or too short a length.

    MPEG-TS files that were joined end to end state the length of one part. The whole file is read
    only if its start shows the need.
    """

    def corrected(packets: Packets) -> Info:
        info, total, expected = stated, len(packets.shown), packets.seconds * stated.fps
        if packets.seconds > stated.seconds + 1 and _differ(packets.seconds, stated.seconds):
            info = info._replace(seconds=packets.seconds, is_seekable=False)
        is_off_rate = abs(total - expected) > 2 and _differ(total, expected)
        # Interlaced video may have a packet for each field, so its packets are not its frames.
        if is_off_rate and packets.seconds and not stated.is_interlaced:
            info = info._replace(fps=total / packets.seconds, is_variable_rate=True)
        return info

    sample = list_packets(stated.path, "-t", str(_SAMPLE_SECONDS))
    has_few_key_frames = sample.seconds > _MAX_KEY_FRAME_SECONDS * sample.is_key.sum()
    if stated.container in UNINDEXED_CONTAINERS and has_few_key_frames:
        stated = stated._replace(is_seekable=False)
    return stated if corrected(sample) == stated else corrected(list_packets(stated.path))


def list_packets(path: Path, *options: str) -> Packets:
    """Reads through the video stream, undecoded, with ffmpeg's output options."""
    copy = ["-map", "0:v:0", "-c", "copy", "-copyinkf", *options, "-f", "framecrc", "-"]
    listing = run("-v", "quiet", *input_options(path), *copy).stdout
    time_base = re.search(r"#tb 0: (\d+)/(\d+)", listing)
    numerator, denominator = map(int, time_base.groups()) if time_base else (0, 1)
    # A line has the stream, the decoding time, the display time, the duration, and the flags,
    # unless they are a plain key frame's.
    lines = re.finditer(r"^0, +(-?\d+), +(-?\d+), +(\d+)(?:.*F=0x\d?(\d))?", listing, re.MULTILINE)
    fields = (float(field) for line in lines for field in line.groups(str(_KEY_FLAG)))
    table = np.fromiter(fields, float).reshape(-1, 4)
    ticks, flags = table[:, :3], table[:, 3].astype(int)
    ticks[ticks < -(2**62)] = np.nan  # An unknown time is written as the lowest 64-bit number.
    timed = ticks[~np.isnan(ticks[:, 0])]
    span = np.ptp(timed[:, 0]) + timed[timed[:, 0].argmax(), 2] if len(timed) else 0
    decoded, shown, _ = ticks.T * numerator / denominator
    seconds = float(span * numerator / denominator)
    return Packets(decoded, shown, flags & _KEY_FLAG > 0, flags & _DISCARD_FLAG > 0, seconds)


def breaks_off(path: Path, info: Info) -> bool:
    """Whether the file ends inside a packet, or before those that its header promises.

    The number of frames cannot tell: the rate may vary, and the sound may outlast the picture.
    """
    if info.container == "mpegts":
        return _ends_inside_ts_packet(path)
    source = ["-fflags", "+discardcorrupt", *input_options(path)]
    copy = ["-map", "0:v:0", "-map", "0:a?", "-c", "copy", "-f", "null", "-"]
    log = run("-v", "warning", *source, *copy).stderr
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


class Timeline(NamedTuple):
    """The times of all frames, in the order in which they are shown.

    Attributes:
      shown: float [frames], when each is shown.
      decoded: The same as ffmpeg's filters see it. That is late by the decoder's delay in AVI,
        which stores no display times.
      sought: The same as a seek counts it.
      reachable: Of those, the ones that a seek can land on. Without an index, the key frames.
    """

    shown: np.ndarray
    decoded: np.ndarray
    sought: np.ndarray
    reachable: np.ndarray

    def first_of_each_period(self, fps: float) -> np.ndarray:
        """Returns the indices of the frames that `period_filter` lets through."""
        return np.unique(np.floor(self.decoded * fps + 1e-4), return_index=True)[1]

    def seek_times(self, fps: float, seconds: float) -> np.ndarray:
        """Returns when each period starts, but for those in a gap, which would repeat a frame."""
        starts = np.arange(0, max(seconds, 1e-3), 1 / fps)
        earlier = np.searchsorted(self.reachable, starts - _ROUNDING_SECONDS)
        return starts[
            np.diff(earlier, append=np.inf).astype(bool) | (earlier == len(self.reachable))
        ]

    def shown_from(self, sought: np.ndarray) -> np.ndarray:
        """Returns when the first frame at or after each of a seek's times is shown."""
        indices = np.searchsorted(self.sought, sought - _ROUNDING_SECONDS)
        return self.shown[np.minimum(indices, len(self.shown) - 1)]

    def has_long_gap(self) -> bool:
        """Whether `gap_options` can make a difference."""
        return bool((np.diff(self.decoded) > _DEFAULT_MAX_GAP_SECONDS).any())


def period_filter(fps: float) -> str:
    """Returns a filter that keeps each period's first frame. Unlike `fps`, it makes none up."""
    return f"select='isnan(prev_t)+gt(floor(t*{fps}+1e-4),floor(prev_t*{fps}+1e-4))'"


def gap_options(info: Info) -> List[str]:
    """Returns the ffmpeg options that keep any gap that fits into the video's length."""
    return ["-dts_delta_threshold", f"{max(info.seconds, _DEFAULT_MAX_GAP_SECONDS):.0f}"]


@functools.lru_cache(maxsize=1)
def read_timeline(info: Info) -> Timeline:
    """Reads through a video's packets. If they have no times, its frames are evenly spaced."""
    packets = list_packets(info.path, *gap_options(info))
    has_display_times = not np.isnan(packets.shown).any()
    by_packet = packets.shown if has_display_times else packets.decoded
    stamps = np.sort(by_packet[np.isfinite(by_packet) & ~packets.is_edited_out])
    step = np.median(np.diff(stamps)) if len(stamps) > 1 else 1 / info.fps
    if info.is_interlaced and step < 0.6 / info.fps:  # Each field has a packet.
        stamps, step = stamps[::2], 2 * step
    # A recording that starts in mid-stream has packets that give no frame.
    shown = decoded = stamps[stamps >= info.start - _ROUNDING_SECONDS]
    if not len(decoded):
        shown = decoded = np.arange(0, max(info.seconds, step), step)
    elif not has_display_times:  # The last frames leave the decoder after the last packet.
        delays = step * np.arange(1, len(stamps) - len(decoded) + 1)
        decoded = np.append(decoded, decoded[-1] + delays)
        shown = stamps if info.container == "avi" else decoded
    if info.container in BARE_STREAMS:  # Their times are only ffmpeg's guesses.
        shown = step * np.arange(len(decoded))
    if info.container not in UNINDEXED_CONTAINERS:
        return Timeline(shown, decoded, decoded, decoded)
    # Here the decoder counts from the start of the picture, and a seek from that of the sound.
    lead = first_frame(info.path, "-map", "0:a?", "-c:a", "copy").seconds - info.start
    key_frames = np.maximum(np.sort(by_packet[packets.is_key]), info.start)
    return Timeline(shown, decoded, decoded + lead, key_frames + lead)


def widen(pipe: IO[bytes]) -> None:
    """Lets a pipe hold a megabyte, as each refill costs two switches of process."""
    with contextlib.suppress(OSError):  # Only Linux has this.
        fcntl.fcntl(pipe, _F_SETPIPE_SZ, 1 << 20)
