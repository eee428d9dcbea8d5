"""`predict` and `stream` on real servers and pipes, which break off, stall and change size."""

import csv
import os
import shutil
import signal
import subprocess
import threading
import time

import cameras
import color_model
import numpy as np
import pytest
from color_model import SIZE, traffic
from helpers import COMMAND, cli, finish, snapshot, start, wait_until

import naive_student as ns
from naive_student.input_fns.media import live, video, video_streams

LARGER = 144, 240


@pytest.fixture
def words(once, tmp_path):
    return "predict", f"--model={color_model.get(once)}", f"--output_dir={tmp_path}/out"


@pytest.fixture
def mediamtx():
    path = os.environ.get("MEDIAMTX") or shutil.which("mediamtx")
    return path or pytest.skip("mediamtx is not on PATH, and MEDIAMTX does not name it")


def table(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def check_outputs(out, said, unencoded=0):
    """Returns the rows, of which each has its frame in the overlay."""
    rows, (overlay,) = table(out / "areas.csv"), out.glob("overlays/*.mp4")
    assert [int(row["image"][-6:]) for row in rows] == list(range(len(rows)))
    assert {sum(int(row[name]) for name in list(row)[2:]) for row in rows} == {SIZE[0] * SIZE[1]}
    assert np.diff([float(row["seconds"]) for row in rows]).min() >= 0
    assert 0 <= len(rows) - len(list(video.frames(overlay, video.probe(overlay)))) <= unencoded
    written = b"".join(bytes(name) + content for name, content in snapshot(out).items())
    assert b"s3cr" not in written + said.encode()
    return rows


def test_http_is_reconnected_after_a_cut_and_a_stall_and_at_another_size(
    words, tmp_path, monkeypatch
):
    monkeypatch.setattr(live, "STALL_SECONDS", 1.5)
    sessions = (SIZE, 40, "cut"), (SIZE, 40, "stall"), (LARGER, 40, "stall")
    with cameras.HttpCamera(sessions) as camera:
        said = cli(*words, f"--input={camera.url}/video", "--seconds=8", "--line=80,0,80,96").ok()
    rows = check_outputs(tmp_path / "out", said)
    assert said.count("is back") == 2 and float(rows[-1]["seconds"]) > 4
    assert len(rows) + int(said.split("dropped ")[-1].split()[0]) >= 115
    assert table(tmp_path / "out/crossings.csv")[0]["direction"] == "right"


def test_a_wrong_login_and_a_playlist_are_refused_without_the_password(words, tmp_path):
    with cameras.HttpCamera([]) as camera:
        wrong = camera.url.replace("t!", "x/#") + "/video?password=s3cr"
        said = cli(*words, f"--input={wrong}", f"--input={wrong}")
        assert "s3cr" not in said.out + said.refused("gives no video", f":{camera.server_port}")
        cli(*words, f"--input={camera.url}/list.m3u8").refused("Playlists are not followed")
        assert "/other.ts" not in camera.requests and not (tmp_path / "out").exists()
        assert "s3cr" not in cli("suggest", "--count=1", words[2], f"--input={wrong}").refused()
    cli(*words, "--input=ftp://camera/1").refused("must start with rtsp://")


def test_a_named_pipe_is_read_to_its_end_and_a_second_one_adds_to_the_folder(words, tmp_path):
    clip, pipe = traffic(tmp_path / "road.mp4"), tmp_path / "pipe"
    os.mkfifo(pipe)
    for turn in (1, 2):
        feed = "-y", "-i", str(clip), "-c", "copy", "-f", "matroska", str(pipe)
        threading.Thread(target=video_streams.run, args=feed, daemon=True).start()
        cli(*words, f"--input={pipe}", "--line=80,0,80,96", "--track_class=car").ok()
        assert [row["count"] for row in table(tmp_path / "out/counts.csv")] == ["0", "1"] * turn
    assert table(tmp_path / "out/areas.csv")[-1]["seconds"] == "1.95"
    cli(*words, f"--input={clip}").refused("of a live input")


@pytest.mark.slow
def test_standard_input_that_stalls_ends_with_seconds(words, tmp_path):
    clip = tmp_path / "road.ts"
    video_streams.run("-i", str(traffic(tmp_path / "road.mp4")), "-c", "copy", str(clip))
    with subprocess.Popen(
        [*COMMAND, *words, "--input=-", "--seconds=4"], stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(clip.read_bytes())
        process.stdin.flush()
        assert process.wait(120) == 0
    assert len(check_outputs(tmp_path / "out", "")) > 20


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_rtsp_is_reconnected_and_its_outputs_outlast_the_end(words, tmp_path, mediamtx, ending):
    areas, earlier = tmp_path / "out/areas.csv", []

    def wait_for_more():
        count = len(table(areas))
        wait_until(lambda: len(table(areas)) > count + 20)
        earlier.append(areas.read_bytes())

    with cameras.rtsp_server(mediamtx, tmp_path) as (server, url):
        with cameras.feeding(url, SIZE):
            process = start(*words, f"--input={url.replace('127.0.0.1', 'localhost')}", "--track")
            wait_for_more()
        with cameras.feeding(url, LARGER):
            wait_for_more()
            server.send_signal(signal.SIGSTOP)
            time.sleep(live.STALL_SECONDS + 2)
            server.send_signal(signal.SIGCONT)
        with cameras.feeding(url, SIZE):
            wait_for_more()
            os.killpg(process.pid, ending)
            outcome = finish(process)
    assert outcome.status == (0 if ending == signal.SIGINT else -ending)
    assert outcome.out.count("is back") >= 2 or ending == signal.SIGKILL
    time.sleep(1)  # The encoder finishes by itself.
    check_outputs(tmp_path / "out", outcome.out + outcome.err, unencoded=5)
    assert all(areas.read_bytes().startswith(start_of_it) for start_of_it in earlier)
    assert table(tmp_path / "out/tracks.csv")


@pytest.mark.slow
def test_a_slow_reader_gets_the_newest_frame(once):
    def numbered(number):
        return np.full((*SIZE, 3), 2 * number % 256, np.uint8)

    with cameras.HttpCamera([(SIZE, 125, "stall")], 0.04, numbered) as camera:
        lags = []
        for image, _, _ in ns.load(color_model.get(once)).stream(camera.url, seconds=4):
            lags.append(len(camera.sent_at) - round(image.mean() / 2))
            time.sleep(0.3)
    assert len(lags) < 20 and np.median(lags[3:]) < 6
