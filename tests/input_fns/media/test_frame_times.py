"""The time of each sampled frame, and reading chosen frames again."""

import subprocess

import numpy as np
import pytest

from naive_student.input_fns.media import encoding, video, video_streams

BITS, SIZE = 9, (32, 144)
H264 = "-c:v libx264 -g 17 -sc_threshold 0"
# Its frames before a key frame are stored after it, so that a seek to them lands late.
OPEN_GOP = "-c:v libx264 -bf 3 -x264-params open-gop=1:keyint=16:scenecut=0:b-adapt=0"
SOUND = "-f lavfi -i sine=d=30"
# Which of the frames are kept, as an ffmpeg expression.
EVERY, GAP, LONG_GAP = "1", "lt(n,103)+gt(n,114)", "lt(n,73)+gt(n,216)"
SLOWER, LATE = "lt(n,100)+not(mod(n,7))", "gt(n,22)"


def record(path, kept=EVERY, options=H264, rate=10, count=300):
    """Writes a video whose frames show their own numbers, in binary."""
    bits = (np.arange(count)[:, None] >> np.arange(BITS)) & 1
    frames = np.repeat(255 * bits.astype(np.uint8), 16, 1)[:, None].repeat(SIZE[0], 1)
    source = f"-y -v error -f rawvideo -pix_fmt gray -s {SIZE[1]}x{SIZE[0]} -r {rate} -i -"
    words = f"{source} {options} -pix_fmt yuv420p -vf select='{kept}'".split()
    command = video_streams.command(*words, *video_streams.passthrough_option(), str(path))
    subprocess.run(command, input=frames.tobytes(), check=True)
    return path, video.probe(path)


def numbers_in(frames):
    return [int((frame[16, 8::16, 1] > 128) @ 2 ** np.arange(BITS)) for frame in frames]


def times(path, info, fps, count):
    return list(map(video.frame_clock(path, info, fps), range(count)))


@pytest.mark.parametrize(
    "name, kept, options, first_number",
    [
        ("gap.mp4", GAP, OPEN_GOP, 0),
        ("gap.mkv", GAP, f"{H264} -output_ts_offset 7.3", 0),
        ("gap.avi", GAP, "-c:v mpeg4 -q:v 2", 0),
        ("long_gap.ts", LONG_GAP, H264, 0),
        ("long_gap.mov", LONG_GAP, H264, 0),
        ("slower.flv", SLOWER, H264, 0),
        ("after_its_sound.mp4", LATE, f"{SOUND} {H264}", 0),
        ("after_its_sound.ts", LATE, f"{SOUND} {H264}", 23),
        ("reordered.avi", EVERY, "-c:v mpeg4 -q:v 2 -bf 2", 0),
    ],
)
def test_each_frame_has_its_own_time_and_can_be_read_again(
    tmp_path, name, kept, options, first_number
):
    path, info = record(tmp_path / name, kept, options)
    for fps in (None, 3, 0.153):
        numbers = numbers_in(video.frames(path, info, fps))
        assert len(numbers) >= 3 and np.all(np.diff(numbers) > 0)
        expected = (np.array(numbers) - first_number) / 10
        assert times(path, info, fps, len(numbers)) == pytest.approx(expected, abs=1e-3)
        if fps:
            chosen = [0, len(numbers) // 2, len(numbers) - 1]
            again = video.frames_by_number(path, info, fps, chosen)
            assert numbers_in(again) == [numbers[number] for number in chosen]


def test_a_frame_that_is_stored_after_a_later_key_frame_is_found(tmp_path):
    path, info = record(tmp_path / "clip.mp4", options=OPEN_GOP)
    assert numbers_in(video.frames_by_number(path, info, 10, range(92, 98))) == [*range(92, 98)]


def test_times_keep_to_a_rate_that_the_header_rounds(tmp_path):
    path, info = record(tmp_path / "film.mp4", rate="24000/1001")
    assert video.frame_clock(path, info)(299) == pytest.approx(299 * 1.001 / 24, abs=1e-5)


def test_packets_that_give_no_frame_have_no_number(tmp_path):
    whole, _ = record(tmp_path / "whole.mp4", GAP)
    trimmed = tmp_path / "trimmed.mp4"
    video_streams.run("-ss", "2.5", "-i", str(whole), "-c", "copy", str(trimmed)).check_returncode()
    mid_stream, _ = record(tmp_path / "mid_stream.ts", GAP, OPEN_GOP)
    mid_stream.write_bytes(mid_stream.read_bytes()[188 * 30 :])
    for path in (trimmed, mid_stream):
        info = video.probe(path)
        numbers = numbers_in(video.frames(path, info))
        assert numbers[0] > 0
        assert np.ptp(np.array(numbers) / 10 - times(path, info, None, len(numbers))) < 1e-3


@pytest.mark.parametrize(
    "name, kept, fps, key",
    [
        ("clip.mp4", GAP, 2, ()),
        ("clip.mp4", GAP, 0.2, ()),
        ("clip.ts", GAP, 0.2, ()),
        ("clip.mp4", LONG_GAP, 0.2, ("gaps",)),
        ("clip.ts", LONG_GAP, 2, ("gaps",)),
    ],
)
def test_only_a_gap_that_changes_the_sampling_changes_the_key(tmp_path, name, kept, fps, key):
    assert video.decoding_key(record(tmp_path / name, kept)[1], fps) == key


@pytest.mark.parametrize("kept", [EVERY, GAP, LONG_GAP, SLOWER])
def test_a_written_video_shows_each_frame_at_its_own_time(tmp_path, kept):
    path, info = record(tmp_path / "clip.mp4", kept)
    frames, copy = list(video.frames(path, info)), tmp_path / "copy.mp4"
    pieces, seconds = tmp_path / "pieces", times(path, info, None, len(frames))
    for part in (slice(103), slice(103, None)):
        with encoding.Appender(pieces, info.fps, encoding.PIECE) as appender:
            for frame, time in zip(frames[part], seconds[part]):
                appender.add(frame.copy, time)
    encoding.finish(pieces, copy)
    numbers = numbers_in(video.frames(copy, video.probe(copy)))
    assert numbers == numbers_in(frames)
    expected = np.array(numbers) / 10
    assert times(copy, video.probe(copy), None, len(numbers)) == pytest.approx(expected, abs=1e-3)
