"""Reads video through ffmpeg, one frame in memory at a time."""

import functools
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns.media import cache, video_streams

SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".flv",
    ".mts",
    ".m2ts",
    ".ts",
    ".3gp",
    ".ogv",
)
# Frames further apart than this are cheaper to seek to than to decode one's way to.
_SEEK_SECONDS = 4.0
_CONTAINERS_WITH_EXACT_SEEKS = ("mov", "matroska")
# How early to seek. A container may round a time down. A frame that is stored after a later key
# frame, as in HEVC, can be decoded only from the key frame before.
_ROUNDING_SECONDS, _REORDERING_SECONDS = 0.002, 5.0
# A video with decoding errors is cut short if it gives less than this share of its frames.
_INTACT_SHARE = 0.9
PPM_OUTPUT = ("-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-")
# The output's muxer complains of frames that come at uneven times, and writes them all the same.
_HARMLESS_LOG_LINE = re.compile("image2pipe|Last message repeated")
LOG_TIME = "select='1+0*print(t,16)'"  # Level 16 is that of errors.
LOGGED_TIME = re.compile(r"^(?:\[Eval @ \w+\] )?(-?\d+\.\d+)$", re.MULTILINE)

Info = video_streams.Info
probe = video_streams.probe


class CutShort(errors.InputError):
    """A video broke off. The frames before the break are good."""

    def __init__(self, path: Path, decoded_count: int, expected_count: int) -> None:
        # Some containers state no length, so ffmpeg takes it from what is left.
        is_total_known = expected_count > decoded_count + 1
        if is_total_known:
            extent = f"it gave {decoded_count} of {expected_count} frames"
        else:
            extent = f"it breaks off after frame {decoded_count}"
        super().__init__(f"{path} is cut short: {extent}. For the rest, copy it again.")


def frame_count(info: Info, fps: Optional[float] = None) -> int:
    """Returns about how many frames `frames` gives for a whole video."""
    return max(1, math.ceil(info.seconds * min(fps or info.fps, info.fps) - 1e-6))


def decoding_key(info: Info, fps: float) -> Tuple[str, ...]:
    """Returns what `frames` does beyond the ordinary, for the digests of the frames."""
    key = list(info.corrections)
    if 1 / fps >= _SEEK_SECONDS and not info.is_seekable:
        key.append("no seeking")

    def passes_over_gaps() -> bool:
        timeline = video_streams.read_timeline(info)
        if _seeks(info, fps):
            return len(timeline.seek_times(fps, info.seconds)) < info.seconds * fps - 1e-6
        return timeline.has_long_gap()

    if _seeks(info, fps) or info.container in video_streams.CONTAINERS_WITH_JUMPS:
        source = files.digest_of(files.digest_input(info.path), fps)
        if cache.load_or_make("video_gaps", source, bool, passes_over_gaps):
            key.append("gaps")
    return tuple(key)


def _takes_every_frame(info: Info, fps: float) -> bool:
    return fps >= info.fps and not info.is_variable_rate


def _seeks(info: Info, fps: float) -> bool:
    return 1 / fps >= _SEEK_SECONDS and info.is_seekable and not _takes_every_frame(info, fps)


def frames(path: Path, info: Info, fps: Optional[float] = None) -> Iterator[np.ndarray]:
    """Decodes a video.

    Args:
      path: The file.
      info: From `probe`.
      fps: The first frame of each period of 1 / fps seconds is taken, so a gap gives none. None
        takes all of them.

    Yields:
      uint8 RGB [H, W, 3] as a player shows it: upright, deinterlaced, tone-mapped, and with square
      pixels.

    Raises:
      CutShort: After the last frame, if the video breaks off there.
      InputError: If it gives no frame.
    """
    decoder = _Decoder(info._replace(path=path))
    if fps is None or _takes_every_frame(info, fps):
        decoded = decoder.decode()
    elif _seeks(info, fps):
        decoded = decoder.seek_each_period(fps)
    else:
        decoded = decoder.decode([video_streams.period_filter(fps)])
    decoded_count, expected_count = 0, frame_count(info, fps)
    for frame in decoded:
        decoded_count += 1
        yield frame
    if not decoded_count:
        raise video_streams.unreadable_error(path, decoder.error_log)
    lost_frames = decoder.error_log and decoded_count < _INTACT_SHARE * expected_count - 1
    if lost_frames or video_streams.breaks_off(path, info):
        raise CutShort(path, decoded_count, expected_count)


class Clock:
    """Gives the time in seconds of each of `frames`, by its number from 0.

    Attributes:
      seek_times: Where `frames` seeks to for each, or nothing if it decodes its way there.
    """

    def __init__(self, info: Info, fps: Optional[float]) -> None:
        self._info, self._fps = info, fps or info.fps
        self._timeline = video_streams.read_timeline(info)
        self.seek_times = np.array([])
        if fps is None or _takes_every_frame(info, fps):
            self._times = self._timeline.shown
        elif _seeks(info, fps):
            self.seek_times = self._timeline.seek_times(fps, info.seconds)
            self._times = self._timeline.shown_from(self.seek_times)
        else:
            self._times = self._timeline.shown[self._timeline.first_of_each_period(fps)]

    def __call__(self, number: int) -> float:
        # Only the decoder knows where a seek lands. That may be some frames late.
        if number < len(self.seek_times):
            landing = _seek(self._info, self.seek_times[number]).seconds
            if landing is not None:
                return float(self._timeline.shown[np.abs(self._timeline.sought - landing).argmin()])
        listed = min(number, len(self._times) - 1)  # A damaged file may give more than it lists.
        return float(self._times[listed] + (number - listed) / self._fps)

    def listed(self) -> np.ndarray:
        """Returns the times of all frames by the index alone. A seek may land some frames later."""
        return self._times


def frame_clock(path: Path, info: Info, fps: Optional[float] = None) -> Clock:
    """Returns the clock for `frames` with the same arguments. It reads the file once, undecoded."""
    return Clock(info._replace(path=path), fps)


def frames_by_number(
    path: Path, info: Info, fps: float, numbers: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yields some of `frames`, whose numbers must ascend. It seeks where that is exact."""
    info = info._replace(path=path)
    if _seeks(info, fps) or (info.is_seekable and info.container in _CONTAINERS_WITH_EXACT_SEEKS):
        clock = Clock(info, fps)
        while numbers:
            if numbers[0] < len(clock.seek_times):
                sought = _seek(info, clock.seek_times[numbers[0]]).frame
            else:
                sought = _frame_at(info, clock(numbers[0]))
            if sought is None:
                break
            yield sought
            numbers = numbers[1:]
    if numbers:
        wanted = set(numbers)
        for number, frame in zip(range(numbers[-1] + 1), frames(path, info, fps)):
            if number in wanted:
                yield frame


class _Decoder:
    """Runs ffmpeg on one video, and remembers what went wrong.

    Attributes:
      error_log: ffmpeg's last complaints, or '' if it had none.
      logged_times: What the last call's `LOG_TIME` has printed.
    """

    def __init__(self, info: Info) -> None:
        self._info = info
        self.error_log = ""
        self.logged_times: List[float] = []

    def seek_each_period(self, fps: float) -> Iterator[np.ndarray]:
        has_frames = False
        for seconds in video_streams.read_timeline(self._info).seek_times(fps, self._info.seconds):
            sought = _seek(self._info, seconds)
            self.error_log = sought.error_log or self.error_log
            if sought.frame is not None:
                has_frames = True
                yield sought.frame
        if not has_frames:  # As in a file whose index was cut off.
            yield from self.decode([video_streams.period_filter(fps)])

    def decode(
        self, selection: Sequence[str] = (), at: Optional[str] = None
    ) -> Iterator[np.ndarray]:
        """Yields the corrected frames that the filters in `selection` let through.

        With `at`, it seeks to that time in seconds, and yields only the first of them.
        """
        filters = list(self._info.corrections)
        # Deinterlacing needs a frame's neighbours. The rest is spent only on the chosen frames.
        position = filters.count(video_streams.DEINTERLACE)
        filters[position:position] = selection
        arguments = ["-v", "error", *video_streams.gap_options(self._info)]
        seek, limit = (["-ss", at], ["-frames:v", "1"]) if at else ([], [])
        if video_streams.replace_autorotation(self._info.corrections):
            arguments.append("-noautorotate")
        arguments += [*seek, *video_streams.input_options(self._info.path)]
        arguments += ["-map", "0:v:0", *limit, *video_streams.passthrough_option()]
        if filters:
            arguments += ["-vf", ",".join(filters)]
        command = video_streams.command(*arguments, *PPM_OUTPUT)
        with tempfile.TemporaryFile() as log, subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=video_streams.environment()
        ) as process:
            assert process.stdout is not None
            video_streams.widen(process.stdout)
            try:
                yield from read_ppm(process.stdout)
                status = process.wait()
            finally:
                process.kill()
            if status < 0:
                raise video_streams.unreadable_error(self._info.path, "ffmpeg was stopped")
            log.seek(0)
            text = log.read().decode(errors="replace")
        self.logged_times = list(map(float, LOGGED_TIME.findall(text)))
        lines = LOGGED_TIME.sub("", text).splitlines()
        complaints = [line for line in lines if line and not _HARMLESS_LOG_LINE.search(line)]
        self.error_log = "\n".join(complaints) or self.error_log


class _Sought(NamedTuple):
    """What a seek gives: any frame, its time as seeks count it, and ffmpeg's complaints."""

    frame: Optional[np.ndarray]
    seconds: Optional[float]
    error_log: str


@functools.lru_cache(maxsize=1)  # A frame's time is asked for right after the frame.
def _seek(info: Info, seconds: float, skipped_seconds: float = 0) -> _Sought:
    """Seeks to a time, decodes its way over some seconds more, and takes one frame."""
    decoder, start = _Decoder(info), f"{seconds:.3f}"
    skip = [f"select='gte(t,{skipped_seconds:.3f})'"] if skipped_seconds else []
    decoded = list(decoder.decode([*skip, LOG_TIME], at=start))
    landing = float(start) + decoder.logged_times[0] if decoder.logged_times else None
    return _Sought(decoded[0] if decoded else None, landing, decoder.error_log)


def _frame_at(info: Info, seconds: float) -> Optional[np.ndarray]:
    """Returns the frame that is shown at exactly this time, or None if no seek finds it."""
    shown = video_streams.read_timeline(info).shown
    for margin in (_ROUNDING_SECONDS, _REORDERING_SECONDS):
        start = max(seconds - margin, 0)
        sought = _seek(info, start, max(seconds - _ROUNDING_SECONDS - start, 0))
        if sought.seconds is not None and shown[np.abs(shown - sought.seconds).argmin()] == seconds:
            return sought.frame
    return None


def read_ppm(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Parses PPM images. Each has three lines, 'P6', the size and '255', and then its pixels."""
    while stream.readline():
        width, height = map(int, stream.readline().split())
        stream.readline()
        pixels = stream.read(height * width * 3)
        if len(pixels) == height * width * 3:
            yield np.frombuffer(pixels, np.uint8).reshape(height, width, 3)
