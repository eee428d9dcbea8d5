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
    seconds: float
    fps: float


def _ffmpeg(*arguments: str) -> List[str]:
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-nostdin", *arguments]


@functools.lru_cache(maxsize=1)
def _as_stored() -> List[str]:
    """Returns the option that neither repeats nor drops frames. Old and new ffmpegs differ."""
    known = subprocess.run(_ffmpeg("-h", "long"), capture_output=True, check=False).stdout
    return ["-fps_mode" if b"-fps_mode" in known else "-vsync", "passthrough"]


def _input(path: Path) -> List[str]:
    return [
        "-protocol_whitelist",
        "file",
        "-format_whitelist",
        _CONTAINERS,
        "-i",
        f"file:{path.absolute()}",
    ]


def _unreadable(path: Path, log: str) -> errors.InputError:
    lines = log.strip().splitlines()
    cause = lines[-1].rpartition(": ")[2] if lines else "it has no frames"
    return errors.InputError(f"{path} cannot be read as a video ({cause}). Replace or remove it.")


def probe(path: Path) -> Info:
    def log_of(*arguments: str) -> str:
        done = subprocess.run(
            _ffmpeg(*_input(path), *arguments), stderr=subprocess.PIPE, check=False
        )
        return done.stderr.decode(errors="replace")

    log = log_of()
    stream = re.search(r"Stream #.*Video: .*?, (\d+)x(\d+).*?([\d.]+)(k?) (?:fps|tbr)", log)
    if not stream:
        raise _unreadable(path, "it has no video stream" if "Duration:" in log else log)
    images.check_size(path, (int(stream[2]), int(stream[1])))
    clock = r"(\d+):(\d+):([\d.]+)"
    # A recording that was streamed to disk states no length, so its packets are counted.
    times = re.findall(f"Duration: {clock}", log) or re.findall(
        f"time={clock}", log_of("-map", "0:v:0", "-c", "copy", "-f", "null", "-")
    )
    if not times:
        raise _unreadable(path, "its length is unknown")
    hours, minutes, seconds = (float(number) for number in times[-1])
    return Info(
        3600 * hours + 60 * minutes + seconds, float(stream[3]) * (1000 if stream[4] else 1)
    )


def frames(path: Path, info: Info, fps: Optional[float] = None) -> Iterator[np.ndarray]:
    """Yields upright uint8 RGB frames, `fps` a second from the start, or else all of them."""
    if fps is None or fps >= info.fps:
        decoded = _decode(path, [], _as_stored())
    elif 1 / fps < _SEEK_SECONDS:
        # The first frame of each period. Unlike the fps filter, this never makes frames up.
        first_of_period = f"isnan(prev_t)+gt(floor(t*{fps}+1e-4),floor(prev_t*{fps}+1e-4))"
        decoded = _decode(path, [], ["-vf", f"select='{first_of_period}'", *_as_stored()])
    else:
        times = np.arange(0, max(info.seconds, 1e-3), 1 / fps)
        decoded = (
            frame
            for time in times
            for frame in _decode(path, ["-ss", f"{time:.3f}"], ["-frames:v", "1"])
        )
    count = 0
    for count, frame in enumerate(decoded, 1):  # noqa: B007
        yield frame
    if not count:
        raise _unreadable(path, "")


def _decode(path: Path, before: Sequence[str], after: Sequence[str]) -> Iterator[np.ndarray]:
    output = ["-map", "0:v:0", *after, "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    with tempfile.TemporaryFile() as log, subprocess.Popen(
        _ffmpeg("-v", "error", *before, *_input(path), *output), stdout=subprocess.PIPE, stderr=log
    ) as process:
        assert process.stdout is not None
        try:
            yield from _read_ppm(process.stdout)
            if process.wait():
                log.seek(0)
                raise _unreadable(path, log.read().decode(errors="replace") or "ffmpeg was stopped")
        finally:
            process.kill()


def _read_ppm(stream: IO[bytes]) -> Iterator[np.ndarray]:
    while stream.readline():
        width, height = (int(number) for number in stream.readline().split())
        stream.readline()
        pixels = stream.read(height * width * 3)
        if len(pixels) == height * width * 3:
            yield np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


@contextlib.contextmanager
def writing(path: Path, size: spec.Size, fps: float) -> Iterator[Callable[[np.ndarray], object]]:
    """Yields a function that adds a frame to an H.264 file. An odd side is padded by a pixel."""
    with files.replacing(path, durable=False) as temporary, tempfile.TemporaryFile() as log:
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {images.describe(size)} -r {fps} -i -"
        encoding = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast"
        encoding += " -pix_fmt yuv420p -f mp4"
        command = _ffmpeg(*source.split(), *encoding.split(), f"file:{temporary.absolute()}")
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
