"""The one way to read footage: an image, a stack's pages or a video's frames, one at a time."""

import functools
import itertools
from pathlib import Path
from typing import Callable, Generator, Iterator, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base import threads
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.media import images, video, video_streams

SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)


class Frame(NamedTuple):
    """One picture of some footage.

    Attributes:
      pixels: uint8 RGB [H, W, 3].
      clip: The file that it comes from.
      number: Among the pages or the frames that are taken, from 0. None if the file holds no other.
      clock: For a video, returns the clock of those frames. The first call reads its packets.
      time: Its `seconds`, where those are known without a clock.
    """

    pixels: np.ndarray
    clip: Path
    number: Optional[int] = None
    clock: Optional[Callable[[], video.Clock]] = None
    time: Optional[float] = None

    @property
    def seconds(self) -> Optional[float]:
        """A video frame's time, to the millisecond."""
        if self.time is None and self.clock:
            return round(self.clock()(self.number or 0), 3)
        return self.time

    @property
    def original(self) -> Optional[Path]:
        """Its file, if that holds nothing else."""
        return self.clip if self.number is None else None


def read_ahead(
    path: Path, fps: Optional[float] = None, first: int = 0
) -> Generator[Frame, None, None]:
    """Yields a video's frames from a number on, while another thread decodes the next."""
    wanted = itertools.islice(read(path, fps=fps), first, None)
    with video_streams.single_blas_thread():
        yield from threads.ahead(frame._replace(time=frame.seconds) for frame in wanted)


def is_video(path: Path) -> bool:
    """Whether a file has a video's extension."""
    return path.suffix.lower() in video.SUFFIXES


def read(
    path: Path,
    decoding: Decoding = DEFAULT,
    fps: Optional[float] = None,
    numbers: Optional[Sequence[int]] = None,
    warn: Optional[Callable[[str], None]] = None,
) -> Iterator[Frame]:
    """Yields the pictures of one file.

    Args:
      path: An image, a stack or a video.
      decoding: How an image or a stack is read.
      fps: Frames to take from each second of video. None takes all.
      numbers: The only ones of those frames to decode, ascending.
      warn: Hears of what is odd about an image.

    Raises:
      InputError: If the file cannot be read. A video that is `CutShort` first gives what it has.
    """
    if not is_video(path):
        count = images.page_count(path)
        for page in range(count):
            pixels = images.read(path, decoding, page, warn=None if page else warn)
            yield Frame(pixels, path, page if count > 1 else None)
        return
    info = video.probe(path)
    clock = functools.lru_cache(1)(lambda: video.frame_clock(path, info, fps))
    numbered: Iterator = enumerate(video.frames(path, info, fps))
    if numbers is not None:
        numbered = zip(numbers, video.frames_by_number(path, info, fps or info.fps, numbers))
    for number, pixels in numbered:
        yield Frame(pixels, path, number, clock)
