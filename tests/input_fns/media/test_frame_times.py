"""The time of each sampled frame, and reading chosen frames again."""

import numpy as np
import pytest

from naive_student.input_fns.media import ffmpeg, video

# After its tenth frame, the clip slows to a third of its rate.
VARIABLE = "setpts='if(lt(N,10),N,3*N-20)'"


def make(path, rate, seconds, filters="null"):
    source = "-f", "lavfi", "-i", f"testsrc=size=64x48:rate={rate}:duration={seconds}"
    options = "-vf", filters, *ffmpeg.passthrough_option(), "-pix_fmt", "yuv420p"
    assert ffmpeg.run(*source, *options, str(path)).returncode == 0
    return path, video.probe(path)


@pytest.mark.parametrize("fps", [None, 3, 0.25])
@pytest.mark.parametrize(
    "name, rate, filters",
    [("a.mp4", "24000/1001", "null"), ("b.mkv", 10, VARIABLE), ("c.ts", 25, "null")],
)
def test_each_frame_has_its_own_time_and_can_be_read_again(tmp_path, name, rate, filters, fps):
    path, info = make(tmp_path / name, rate, 4.5, filters)
    every_frame, sampled = list(video.frames(path, info)), list(video.frames(path, info, fps))
    numbers = np.arange(len(every_frame))
    times = np.where(numbers < 10, numbers, 3 * numbers - 20) / 10
    if filters != VARIABLE:
        times = numbers / (25 if rate == 25 else 24 / 1.001)
    clock = video.frame_clock(path, info, fps)
    if name != "c.ts" or fps != 0.25:  # Without an index, a seek lands on the next key frame.
        for number, frame in enumerate(sampled):
            shown = np.abs(times - clock(number)).argmin()
            assert clock(number) == pytest.approx(times[shown], abs=1e-3)
            assert np.array_equal(frame, every_frame[shown])
    if fps:
        again = video.frames_by_number(path, info, fps, [0, len(sampled) - 1])
        assert np.array_equal(list(again), [sampled[0], sampled[-1]])
