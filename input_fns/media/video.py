"""Reads and writes video through ffmpeg, one frame in memory at a time."""

import contextlib
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Callable, Iterator, List, NamedTuple, Optional, Sequence

import imageio_ffmpeg
import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.media import images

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
# Playlists can pass for video and name other files or hosts, so only real containers are opened.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,m4v,h264,hevc"
# Frames further apart than this are cheaper to seek to than to decode one's way to.
_SEEK_SECONDS = 4.0


class Info(NamedTuple):
    """A video's length and frame rate."""

    seconds: float
    fps: float


def _ffmpeg_command(*arguments: str) -> List[str]:
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-nostdin", *arguments]


@functools.lru_cache(maxsize=1)
def _passthrough_option() -> List[str]:
    """Returns the option that neither repeats nor drops frames. Old and new ffmpegs differ."""
    usage = subprocess.run(_ffmpeg_command("-h", "long"), capture_output=True, check=False).stdout
    return ["-fps_mode" if b"-fps_mode" in usage else "-vsync", "passthrough"]


def _input_options(path: Path) -> List[str]:
    whitelists = ["-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS]
    return [*whitelists, "-i", f"file:{path.absolute()}"]


def _unreadable_error(path: Path, log: str) -> errors.InputError:
    lines = log.strip().splitlines()
    cause = lines[-1].rpartition(": ")[2] if lines else "it has no frames"
    return errors.InputError(f"{path} cannot be read as a video ({cause}). Replace or remove it.")


def probe(path: Path) -> Info:
    """Finds a video's length and frame rate, without decoding it.

    Raises:
      InputError: If it is no readable video, or its frames are over the pixel limit.
    """

    def ffmpeg_log(*arguments: str) -> str:
        command = _ffmpeg_command(*_input_options(path), *arguments)
        return subprocess.run(command, stderr=subprocess.PIPE).stderr.decode(errors="replace")

    log = ffmpeg_log()
    stream = re.search(r"Stream #.*Video: .*?, (\d+)x(\d+).*?([\d.]+)(k?) (?:fps|tbr)", log)
    if not stream:
        raise _unreadable_error(path, "it has no video stream" if "Duration:" in log else log)
    width, height, rate, in_thousands = stream.groups()
    images.check_size(path, (int(height), int(width)))
    clock = r"(\d+):(\d+):([\d.]+)"
    # A recording that was streamed to disk states no length, so its packets are counted.
    times = re.findall(f"Duration: {clock}", log) or re.findall(
        f"time={clock}", ffmpeg_log("-map", "0:v:0", "-c", "copy", "-f", "null", "-")
    )
    if not times:
        raise _unreadable_error(path, "its length is unknown")
    hours, minutes, seconds = map(float, times[-1])
    return Info(3600 * hours + 60 * minutes + seconds, float(rate) * (1000 if in_thousands else 1))


def frames(path: Path, info: Info, fps: Optional[float] = None) -> Iterator[np.ndarray]:
    """Decodes a video.

    Args:
      path: The file.
      info: From `probe`.
      fps: How many frames to take from each second, from the start. None takes all of them.

    Yields:
      uint8 RGB [H, W, 3], rotated as a player shows it.

    Raises:
      InputError: If decoding fails, or gives no frame.
    """
    if fps is None or fps >= info.fps:
        decoded = _decode(path, [], _passthrough_option())
    elif 1 / fps < _SEEK_SECONDS:
        # The first frame of each period. Unlike the fps filter, this never makes frames up.
        first_of_period = f"isnan(prev_t)+gt(floor(t*{fps}+1e-4),floor(prev_t*{fps}+1e-4))"
        decoded = _decode(path, [], ["-vf", f"select='{first_of_period}'", *_passthrough_option()])
    else:
        decoded = (
            frame
            for time in np.arange(0, max(info.seconds, 1e-3), 1 / fps)
            for frame in _decode(path, ["-ss", f"{time:.3f}"], ["-frames:v", "1"])
        )
    frame = None
    for frame in decoded:
        yield frame
    if frame is None:
        raise _unreadable_error(path, "")


def _decode(path: Path, seek: Sequence[str], selection: Sequence[str]) -> Iterator[np.ndarray]:
    """Yields frames, given ffmpeg's options for where to start and for which frames to take."""
    source = [*seek, *_input_options(path), "-map", "0:v:0", *selection]
    output = ["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    with tempfile.TemporaryFile() as log, subprocess.Popen(
        _ffmpeg_command("-v", "error", *source, *output), stdout=subprocess.PIPE, stderr=log
    ) as process:
        assert process.stdout is not None
        try:
            yield from _read_ppm(process.stdout)
            if process.wait():
                log.seek(0)
                message = log.read().decode(errors="replace")
                raise _unreadable_error(path, message or "ffmpeg was stopped")
        finally:
            process.kill()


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
        command = _ffmpeg_command(*options.split(), "-f", "mp4", f"file:{temporary.absolute()}")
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
