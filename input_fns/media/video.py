"""Reads and writes video through ffmpeg, one frame in memory at a time."""

import contextlib
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Callable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.media import ffmpeg, images, video_corrections, video_streams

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
# A video with decoding errors is cut short if it gives less than this share of its frames.
_INTACT_SHARE = 0.9
_PPM_OUTPUT = ("-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-")
# The output's muxer complains of frames that come at uneven times, and writes them all the same.
_HARMLESS_LOG_LINE = re.compile("image2pipe|Last message repeated")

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
    is_seek_avoided = 1 / fps >= _SEEK_SECONDS and not info.is_seekable
    return (*info.corrections, "no seeking") if is_seek_avoided else info.corrections


def frames(path: Path, info: Info, fps: Optional[float] = None) -> Iterator[np.ndarray]:
    """Decodes a video.

    Args:
      path: The file.
      info: From `probe`.
      fps: How many frames to take from each second, from the start. None takes all of them.

    Yields:
      uint8 RGB [H, W, 3] as a player shows it: upright, deinterlaced, tone-mapped, and with square
      pixels.

    Raises:
      CutShort: After the last frame, if the video breaks off there.
      InputError: If it gives no frame.
    """
    decoder = _Decoder(path, info)
    if fps is None or (fps >= info.fps and not info.is_variable_rate):
        decoded = decoder.every_frame()
    elif 1 / fps < _SEEK_SECONDS or not info.is_seekable:
        decoded = decoder.first_of_each_period(fps)
    else:
        decoded = decoder.seek_each_period(fps)
    decoded_count, expected_count = 0, frame_count(info, fps)
    for frame in decoded:
        decoded_count += 1
        yield frame
    if not decoded_count:
        raise ffmpeg.unreadable_error(path, decoder.error_log)
    lost_frames = decoder.error_log and decoded_count < _INTACT_SHARE * expected_count - 1
    if lost_frames or video_streams.breaks_off(path, info):
        raise CutShort(path, decoded_count, expected_count)


def frame_clock(path: Path, info: Info, fps: Optional[float] = None) -> Callable[[int], float]:
    """Returns a function that gives the time in seconds of each of `frames`, counted from 0."""
    times = np.array(video_streams.display_times(path) if info.is_variable_rate else [])
    if len(times):
        if fps and (1 / fps < _SEEK_SECONDS or not info.is_seekable):
            times = times[np.unique(np.floor(times * fps + 1e-4), return_index=True)[1]]
        elif fps:
            starts = np.searchsorted(times, np.arange(0, max(info.seconds, 1e-3), 1 / fps) - 1e-4)
            times = times[np.minimum(starts, len(times) - 1)]
        return lambda number: float(times[min(number, len(times) - 1)])
    # ffmpeg rounds 24000/1001 to 23.98, which would be off by most of a second in an hour.
    ntsc_rate = round(info.fps) / 1.001
    rate = ntsc_rate if info.fps % 1 and abs(info.fps - ntsc_rate) < 0.005 else info.fps
    frames_per_period = rate / fps if fps and fps < info.fps else 1.0
    return lambda number: math.ceil((number - 1e-4) * frames_per_period) / rate


def frames_by_number(
    path: Path, info: Info, fps: float, numbers: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yields some of `frames`, whose numbers must ascend. It seeks where that is exact."""
    if info.is_seekable and info.container in _CONTAINERS_WITH_EXACT_SEEKS:
        decoder, clock = _Decoder(path, info), frame_clock(path, info, fps)
        while numbers:
            sought = decoder.frame_at(clock(numbers[0]))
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
    """

    def __init__(self, path: Path, info: Info) -> None:
        self._path = path
        self._info = info
        self.error_log = ""

    def every_frame(self) -> Iterator[np.ndarray]:
        return self._decode([], [], ffmpeg.passthrough_option())

    def first_of_each_period(self, fps: float) -> Iterator[np.ndarray]:
        # Unlike the fps filter, this never makes frames up.
        is_first = f"isnan(prev_t)+gt(floor(t*{fps}+1e-4),floor(prev_t*{fps}+1e-4))"
        return self._decode([], [f"select='{is_first}'"], ffmpeg.passthrough_option())

    def frame_at(self, seconds: float) -> Optional[np.ndarray]:
        # A little early, as a container may round a frame's time down.
        start = ["-ss", f"{max(seconds - 0.002, 0):.3f}"]
        decoded = list(self._decode(start, [], ["-frames:v", "1", *ffmpeg.passthrough_option()]))
        return decoded[0] if decoded else None

    def seek_each_period(self, fps: float) -> Iterator[np.ndarray]:
        frame = None
        for time in np.arange(0, max(self._info.seconds, 1e-3), 1 / fps):
            for frame in self._decode(["-ss", f"{time:.3f}"], [], ["-frames:v", "1"]):
                yield frame
        if frame is None:  # As in a file whose index was cut off.
            yield from self.first_of_each_period(fps)

    def _decode(
        self, input_options: Sequence[str], selection: Sequence[str], output_options: Sequence[str]
    ) -> Iterator[np.ndarray]:
        """Yields the corrected frames that the filters in `selection` let through."""
        filters = list(self._info.corrections)
        # Deinterlacing needs a frame's neighbours. The rest is spent only on the chosen frames.
        position = filters.count(video_corrections.DEINTERLACE)
        filters[position:position] = selection
        arguments: List[str] = ["-v", "error", *input_options]
        if self._info.corrections:
            arguments.append("-noautorotate")
        arguments += [*ffmpeg.input_options(self._path), "-map", "0:v:0", *output_options]
        if filters:
            arguments += ["-vf", ",".join(filters)]
        command = ffmpeg.command(*arguments, *_PPM_OUTPUT)
        with tempfile.TemporaryFile() as log, subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=ffmpeg.environment()
        ) as process:
            assert process.stdout is not None
            try:
                yield from _read_ppm(process.stdout)
                status = process.wait()
            finally:
                process.kill()
            if status < 0:
                raise ffmpeg.unreadable_error(self._path, "ffmpeg was stopped")
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
        complaints = [line for line in lines if not _HARMLESS_LOG_LINE.search(line)]
        self.error_log = "\n".join(complaints) or self.error_log


def _read_ppm(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Parses PPM images. Each has three lines, 'P6', the size and '255', and then its pixels."""
    while stream.readline():
        width, height = map(int, stream.readline().split())
        stream.readline()
        pixels = stream.read(height * width * 3)
        if len(pixels) == height * width * 3:
            yield np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


@contextlib.contextmanager
def writing(path: Path, size: spec.Size, fps: float) -> Iterator[Callable[[np.ndarray], object]]:
    """Writes an H.264 video, which appears at `path` when the block ends.

    Args:
      path: The MP4 file.
      size: The frames' height and width. An odd side is padded by a pixel.
      fps: The frame rate.

    Yields:
      A function that appends a frame, uint8 RGB [H, W, 3].

    Raises:
      RunError: If ffmpeg fails.
    """
    with files.replacing(path, durable=False) as temporary, tempfile.TemporaryFile() as log:
        options = (
            f"-v error -f rawvideo -pix_fmt rgb24 -s {images.format_size(size)} -r {fps} -i - "
            "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -pix_fmt yuv420p"
        )
        command = ffmpeg.command(*options.split(), "-f", "mp4", f"file:{temporary.absolute()}")
        with contextlib.suppress(BrokenPipeError), subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=log
        ) as process:
            assert process.stdin is not None
            write = process.stdin.write
            yield lambda frame: write(frame.tobytes())
        if process.wait():
            log.seek(0)
            raise errors.RunError(
                f"Could not write {path}: {log.read().decode(errors='replace').strip()}"
            )
