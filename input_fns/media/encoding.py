"""Writes H.264 video through ffmpeg, with each frame at its own time."""

import contextlib
import itertools
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Callable, Iterator, Optional, Sequence

import cv2
import numpy as np

from naive_student.base import errors, files, threads
from naive_student.input_fns import spec
from naive_student.input_fns.media import video_streams

_TICKS_PER_SECOND = 90_000
# Containers. Pieces of the first can be appended to one another, and the second plays up to
# wherever it breaks off.
PIECE = "-f mpegts -muxdelay 0"
GROWING = "-f mp4 -movflags empty_moov+default_base_moof -frag_duration 500000 -flush_packets 1"
_READ_PIECES = "-f mpegts -dts_delta_threshold 1000000"
_COPY_TO_MP4 = "-map 0:v -c:v copy -use_editlist 0 -f mp4"
_FAST = "-preset ultrafast -crf 25 -tune zerolatency"

# Takes uint8 RGB [H, W, 3], and its time in seconds.
AddFrame = Callable[[np.ndarray, float], None]


@contextlib.contextmanager
def encoding(
    output: IO[bytes], size: spec.Size, fps: float, container: str, quality: str = _FAST
) -> Iterator[AddFrame]:
    """Encodes into an open file. What has been added is kept, even if this process is killed.

    Args:
      output: The file.
      size: The frames' height and width. An odd side is padded by a pixel.
      fps: About how many frames a second has.
      container: PIECE or GROWING.
      quality: The encoder's options.

    Raises:
      RunError: If ffmpeg fails.
    """
    (below, right), last_tick = (side % 2 for side in size), -1

    def add_frame(frame: np.ndarray, seconds: float) -> None:
        nonlocal last_tick
        last_tick = max(round(seconds * _TICKS_PER_SECOND), last_tick + 1)
        if below or right:
            frame = cv2.copyMakeBorder(frame, 0, below, 0, right, cv2.BORDER_REPLICATE)
        planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)
        stream.write(struct.pack("<IQ", planes.size, last_tick))
        stream.write(planes.data)
        stream.flush()

    # IVF is the simplest container that gives each frame a time. The colours are OpenCV's BT.601.
    passthrough = " ".join(video_streams.passthrough_option())
    options = (
        f"-v error -copyts -probesize 32 -f ivf -i - {passthrough} "
        f"-enc_time_base 1:{_TICKS_PER_SECOND} -c:v libx264 {quality} -bf 0 "
        f"-x264-params fps={fps:.3f}:force-cfr=1 -colorspace smpte170m {container} -"
    )
    command = video_streams.command(*options.split())
    with tempfile.TemporaryFile() as log:
        # In a session of its own, Ctrl-C leaves it to finish the file.
        with contextlib.suppress(BrokenPipeError), subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=log, start_new_session=True
        ) as process:
            assert process.stdin is not None
            video_streams.widen(process.stdin)
            stream, height, width = process.stdin, size[0] + below, size[1] + right
            header = b"DKIF", 0, 32, b"I420", width, height, _TICKS_PER_SECOND, 1
            stream.write(struct.pack("<4sHH4sHHII8x", *header))
            yield add_frame
        if process.wait():
            log.seek(0)
            raise errors.RunError(
                f"Could not write a video: {log.read().decode(errors='replace').strip()}"
            )


class Appender(contextlib.ExitStack):
    """A context in which another thread draws and encodes frames, and appends them to a file."""

    def __init__(self, path: Path, fps: float, container: str) -> None:
        super().__init__()
        self._path, self._fps, self._container = path, fps, container
        self._add_frame: Optional[AddFrame] = None
        self._encoder = self.enter_context(contextlib.ExitStack())
        self._submit = self.enter_context(threads.behind())

    def add(self, draw: Callable[[], np.ndarray], seconds: float) -> None:
        """Takes a function that returns uint8 RGB of one size. It waits if many are pending."""
        self._submit(lambda: self._encode(draw(), seconds))

    def _encode(self, picture: np.ndarray, seconds: float) -> None:
        if self._add_frame is None:
            output = self._encoder.enter_context(open(self._path, "ab"))  # noqa: SIM115
            self._add_frame = self._encoder.enter_context(
                encoding(output, picture.shape[:2], self._fps, self._container)
            )
        self._add_frame(picture, seconds)


def finish(pieces: Path, path: Path, sound_of: Optional[video_streams.Info] = None) -> None:
    """Makes an MP4 file of appended pieces, with the sound of another video if that has any.

    Raises:
      RunError: If ffmpeg fails.
    """
    sounds: Sequence[Sequence[str]] = [[]]
    if sound_of:
        timeline = video_streams.read_timeline(sound_of)
        lead = f"{timeline.decoded[0] - timeline.sought[0]:.3f}"
        source = "-itsoffset", lead, *video_streams.input_options(sound_of.path)
        sounds = [[*source, "-map", "1:a:0?", "-c:a", "aac"], []]  # The sound may be damaged.
    picture = *_READ_PIECES.split(), *video_streams.input_options(pieces)
    output = *_COPY_TO_MP4.split(), f"file:{path.absolute()}"
    for sound in sounds:
        done = video_streams.run("-y", "-v", "error", *picture, *sound, *output)
        if not done.returncode:
            return
    raise errors.RunError(f"Could not write {path}: {done.stderr.strip()}")


@contextlib.contextmanager
def writing(path: Path, size: spec.Size, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends a frame to an MP4 file, which appears when the block ends."""
    numbers = itertools.count()
    with files.replacing(path, durable=False) as temporary, tempfile.NamedTemporaryFile() as piece:
        with encoding(piece, size, fps, PIECE, "-preset veryfast") as add_frame:
            yield lambda frame: add_frame(frame, next(numbers) / fps)
        finish(Path(piece.name), temporary)
