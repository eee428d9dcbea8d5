"""Video as cameras write it: transport streams, uneven rates, fields, HDR, and cut files."""

import subprocess

import numpy as np
import pytest
from helpers import noise

from naive_student.input_fns.media import encoding, video, video_streams

SIZE = (48, 64)
COLOR = (40, 200, 60)  # The wrong matrix shifts its green by over 20.
UNEVEN = "-vf select=lt(t\\,1)+gt(t\\,5)"


def encode(path, frames, options="", pixel_format="rgb24", more_inputs=""):
    """Writes frames at 10 a second, with ffmpeg's options."""
    height, width = np.shape(frames)[1:3]
    source = f"-v error -f rawvideo -pix_fmt {pixel_format} -s {width}x{height} -r 10 -i -"
    words = f"{source} {more_inputs} -pix_fmt yuv420p {options}".split()
    command = video_streams.command(*words, *video_streams.passthrough_option(), str(path))
    subprocess.run(command, input=np.array(frames).tobytes(), check=True)
    return path


def pictures(count):
    return [noise(seed, SIZE) for seed in range(count)]


def decode(path, fps=None):
    return list(video.frames(path, video.probe(path), fps))


def seeds_of(frames, count):
    originals = np.array(pictures(count), int)
    return [np.abs(originals - frame).mean(axis=(1, 2, 3)).argmin() for frame in frames]


def rotated(path, degrees):
    turned, copy = str(path.with_name("turned.mp4")), ["-i", str(path), "-c", "copy"]
    # ffmpeg 6 changed how the tag is set.
    if video_streams.run("-display_rotation", str(degrees), *copy, turned).returncode:
        video_streams.run(*copy, "-metadata:s:v", f"rotate={degrees}", turned).check_returncode()
    return path.with_name("turned.mp4")


@pytest.mark.parametrize("name", ["clip.ts", "clip.m2ts"])
def test_a_transport_stream_with_one_key_frame_gives_the_frames_asked_for(name, tmp_path):
    path = encode(tmp_path / name, pictures(90), "-c:v libx264 -sc_threshold 0")
    assert seeds_of(decode(path, 0.25), 90) == [0, 40, 80]


def test_transport_streams_joined_end_to_end_have_their_whole_length(tmp_path):
    path = encode(tmp_path / "clip.ts", pictures(30), "-c:v libx264")
    path.write_bytes(path.read_bytes() * 2)
    assert video.probe(path).seconds == pytest.approx(6, abs=0.3)
    assert len(decode(path)) == 60


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_a_variable_rate_is_sampled_by_time_and_is_not_cut_short(name, tmp_path):
    path = encode(tmp_path / name, pictures(60), f"-c:v libx264 -bf 0 {UNEVEN}")
    info = video.probe(path)
    assert info.seconds * info.fps == pytest.approx(19, abs=1)
    assert seeds_of(video.frames(path, info, 5), 60) == [0, 2, 4, 6, 8, 51, 52, 54, 56, 58]


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    path = encode(tmp_path / "clip.mp4", pictures(10), more_inputs="-f lavfi -i sine=d=3")
    assert len(decode(path)) == 10


@pytest.mark.parametrize(
    "name, options, extent",
    [
        ("clip.mp4", "-movflags +faststart", "it gave {} of 40 frames"),
        ("clip.mkv", "", "it gave {} of 40 frames"),
        ("clip.ts", "", "it breaks off after frame {}"),
    ],
)
def test_a_cut_video_gives_its_frames_and_then_says_so(name, options, extent, tmp_path):
    path = encode(tmp_path / name, pictures(40), f"-c:v libx264 -bf 0 {options}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 | 1])
    frames = []
    with pytest.raises(video.CutShort) as raised:
        frames.extend(video.frames(path, video.probe(path)))
    assert seeds_of(frames[:12], 40) == list(range(12))
    assert f"{path} is cut short: {extent.format(len(frames))}." in raised.value.text


def test_only_pixels_that_are_clearly_not_square_are_stretched(tmp_path):
    wide = encode(tmp_path / "wide.mp4", pictures(1), "-vf setsar=3/2")
    assert decode(wide)[0].shape == (48, 96, 3)
    nearly_square = encode(tmp_path / "square.mp4", pictures(1), "-vf setsar=100/99")
    assert video.decoding_key(video.probe(nearly_square), 2) == ()


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_fields_are_merged_before_the_frame_is_stretched_and_rotated(degrees, tmp_path):
    frames = np.zeros((4, *SIZE, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[0:24:2, 12 * number : 12 * number + 12] = 255
        frame[1:24:2, 12 * number + 6 : 12 * number + 18] = 255
    options = "-vf setfield=tff,setsar=2 -flags +ildct+ilme -crf 5"
    path = rotated(encode(tmp_path / "clip.mp4", frames, options), degrees)
    expected = np.zeros((48, 128))
    expected[:24, 24:48] = 255
    frame = np.rot90(decode(path)[1], -degrees // 90)[..., 0]
    assert np.mean(np.abs(frame - expected) > 100) < 0.005


@pytest.mark.parametrize(
    "transfer, grey, white", [("arib-std-b67", 0.38, 0.75), ("smpte2084", 0.38, 0.58)]
)
def test_hdr_is_tone_mapped_and_keeps_its_highlights(transfer, grey, white, tmp_path):
    # The signal levels of a grey card and of paper white are those of ITU-R BT.2408.
    signal = np.repeat([0, grey, white, white + 0.1], 16)[:, None] * np.ones((1, 48, 64, 3))
    tags = f"color_trc={transfer}:color_primaries=bt2020:colorspace=bt2020nc"
    options = f"-vf setparams={tags} -color_trc {transfer} -color_primaries bt2020"
    path = encode(tmp_path / "clip.mp4", (255 * signal).round().astype(np.uint8), options)
    black, mid, paper, highlight = decode(rotated(path, 90))[0][::-1][8::16, 24, 1]
    assert black < 5
    assert 95 < mid < 130
    assert 230 < paper < highlight


@pytest.mark.parametrize(
    "name, size, matrix, options, has_new_key",
    [
        ("hd.mp4", (720, 1280), "bt709", "", True),
        ("upright.mov", (1280, 720), "bt709", "", True),
        ("anamorphic.mkv", (720, 960), "bt709", ",setsar=4/3", True),
        ("primaries_alone.mp4", (720, 1280), "bt709", " -color_primaries bt709", True),
        ("tagged.mp4", (720, 1280), "bt709", " -colorspace bt709", False),
        ("tagged_601.mp4", (720, 1280), "bt601", " -colorspace smpte170m", False),
        ("vp8.webm", (720, 1280), "bt601", " -c:v libvpx", False),
        ("pal.mp4", (576, 1024), "bt601", "", False),
        ("small_upright.mp4", (854, 480), "bt601", "", False),
    ],
)
def test_colours_follow_the_tag_or_else_the_size(
    name, size, matrix, options, has_new_key, tmp_path
):
    frames = np.full((1, *size, 3), COLOR, np.uint8)
    untagged = "" if "-colorspace" in options else ",format=yuv420p,setparams=colorspace=unknown"
    conversion = f"-c:v libx264 -vf scale=out_color_matrix={matrix}{untagged}{options}"
    path = encode(tmp_path / name, [*frames, *frames], conversion)
    assert decode(path)[0][9, 9] == pytest.approx(COLOR, abs=4)
    assert bool(video.decoding_key(video.probe(path), 2)) == has_new_key


def test_hd_video_keeps_its_colours_when_it_is_written_and_its_rotation_when_untagged(tmp_path):
    frame = np.full((720, 1280, 3), COLOR, np.uint8)
    with encoding.writing(tmp_path / "written.mp4", frame.shape[:2], 10) as add_frame:
        add_frame(frame)
    assert decode(tmp_path / "written.mp4")[0][9, 9] == pytest.approx(COLOR, abs=4)
    turned = rotated(encode(tmp_path / "clip.mp4", [frame]), 90)
    assert decode(turned)[0].shape == (1280, 720, 3)
