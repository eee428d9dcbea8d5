"""Finds the time of each of a video's frames, from its packets and without decoding them.

Times are seconds from the start of the file, whatever its clock reads there. A nominal frame rate
cannot give them: cameras drop frames, phones vary their rate, and sound may start first.
"""

import functools
from typing import List, NamedTuple

import numpy as np

from naive_student.input_fns.media import video_streams
from naive_student.input_fns.media.video_streams import Info

# By default, ffmpeg closes any longer gap in these containers, as a jump of the clock.
_DEFAULT_MAX_GAP_SECONDS = 10
CONTAINERS_WITH_JUMPS = (*video_streams.UNINDEXED_CONTAINERS, "ogg")
_ROUNDING_SECONDS = 1e-4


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
def read(info: Info) -> Timeline:
    """Reads through a video's packets. If they have no times, its frames are evenly spaced."""
    packets = video_streams.list_packets(info.path, *gap_options(info))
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
    if info.container in video_streams.BARE_STREAMS:  # Their times are only ffmpeg's guesses.
        shown = step * np.arange(len(decoded))
    if info.container not in video_streams.UNINDEXED_CONTAINERS:
        return Timeline(shown, decoded, decoded, decoded)
    # Here the decoder counts from the start of the picture, and a seek from that of the sound.
    lead = video_streams.first_frame(info.path, "-map", "0:a?", "-c:a", "copy").seconds - info.start
    key_frames = np.maximum(np.sort(by_packet[packets.is_key]), info.start)
    return Timeline(shown, decoded, decoded + lead, key_frames + lead)
