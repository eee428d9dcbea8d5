"""The readers that decode in a thread of their own."""

import contextlib
import functools
import http.server
import subprocess
import threading

import cameras
import pytest
import threadpoolctl
from color_model import SIZE, traffic
from helpers import noise, save

from naive_student.base import errors
from naive_student.input_fns.media import frames, live


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def test_openblas_has_one_thread_for_as_long_as_ffmpeg_may_be_started(tmp_path):
    with cameras.HttpCamera([(SIZE, 40, "stall")]) as camera:
        arriving = live.Reader(live.source_of(camera.url), print).frames()
        for decoded in (arriving, frames.read_ahead(traffic(tmp_path / "road.mp4"))):
            with threadpoolctl.threadpool_limits(2, "blas"):
                before = blas_threads()
                with contextlib.closing(decoded):
                    next(decoded)
                    assert blas_threads() == {1}
                assert blas_threads() == before


def test_the_wait_for_a_low_rate_is_no_stall(monkeypatch):
    said = []
    with cameras.HttpCamera([(SIZE, 1000, "stall")], 0.04) as camera:
        arriving = live.Reader(live.source_of(camera.url), said.append).frames(fps=0.3, seconds=30)
        with contextlib.closing(arriving):
            next(arriving)
            monkeypatch.setattr(live, "STALL_SECONDS", 2)
            next(arriving)
    assert not said


def test_no_ffmpeg_is_left_behind_by_a_connection_that_opens_after_the_end(monkeypatch):
    reader, has_ended, threads = live.Reader(live.source_of("-"), print), threading.Event(), []

    def open_late(_):
        threads.append(threading.current_thread())
        has_ended.wait()
        return [], subprocess.DEVNULL, None

    monkeypatch.setattr(reader, "_open", open_late)
    monkeypatch.setattr(live, "STALL_SECONDS", 0.1)
    with pytest.raises(errors.InputError, match="sent nothing"):
        next(reader.frames(seconds=0.3))
    has_ended.set()
    threads[0].join()
    assert reader._process is None


def test_a_url_of_one_picture_is_asked_again_without_a_word(tmp_path):
    save(tmp_path / "still.jpg", noise(0))
    handler, said = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path), []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = live.source_of(f"http://127.0.0.1:{server.server_port}/still.jpg")
        with contextlib.closing(live.Reader(source, said.append).frames()) as arriving:
            assert [next(arriving).number for _ in range(2)] == [0, 1]
        server.shutdown()
    assert not said
