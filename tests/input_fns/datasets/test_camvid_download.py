"""`make camvid`'s download is verified."""

import functools
import http.server
import tarfile
import threading

import pytest
from helpers import (
    noise,
    save,
    snapshot,
)

from naive_student.base import errors
from naive_student.input_fns.datasets import camvid_download


@pytest.fixture
def archive(tmp_path):
    """Serves an archive on the loopback interface.

    Yields its address and the folder it should give.
    """
    wanted = tmp_path / "repository" / "CamVid"
    save(wanted / "train/a.png", noise(0))
    save(wanted / "trainannot/a.png", noise(1))
    with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as packed:
        packed.add(wanted.parent, "repository")
        packed.add(wanted / "train/a.png", "repository/Models/other.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(
        ("127.0.0.1", 0), handler
    ) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/archive.tar.gz", wanted
        server.shutdown()


def test_the_download_states_the_terms_and_keeps_only_verified_files(archive, tmp_path, capsys):
    (url, wanted), target = archive, tmp_path / "data" / "camvid"
    digest = camvid_download.digest_of(wanted)
    for address, expected, message in ((url, "0" * 64, "do not match"), (f"{url}x", digest, "404")):
        with pytest.raises(errors.RunError, match=message):
            camvid_download.download(target, address, expected)
        assert list(target.parent.iterdir()) == []
    camvid_download.download(target, url, digest)
    assert snapshot(target) == snapshot(wanted)
    assert "non-commercial" in capsys.readouterr().out
    camvid_download.download(target, f"{url}x", digest)
    assert capsys.readouterr().out == ""


def test_the_pinned_digest_is_camvids(real_data):
    assert camvid_download.digest_of(real_data / "camvid") == camvid_download.DIGEST
