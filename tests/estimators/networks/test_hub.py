"""Downloads, against a stand-in for the Hub on a loopback port."""

import contextlib
import hashlib
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub.constants
import pytest

from naive_student.base import files
from naive_student.estimators.networks import hub

PINNED, COMMIT = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
CONTENT = bytes(range(256)) * 90_000  # Over two of the client's chunks.
REFUSALS = {
    "gated": (403, "GatedRepo"),
    "missing": (401, "RepoNotFound"),
    "empty": (404, "EntryNotFound"),
    "busy": (429, ""),
    "broken": (500, ""),
    "blocked": (403, ""),
    "pruned": (404, "RevisionNotFound"),
}
# The client reads its settings as it is imported, so it runs in a process of its own.
PROGRAM = """
import sys, time
from naive_student.base import errors
from naive_student.estimators.networks import hub
time.sleep = lambda seconds: None
for name in sys.argv[1:]:
    try:
        path = hub.find(name) or hub.download(name)
        assert hub.find(name) == path
        print(path)
    except errors.InputError as error:
        print(error.text)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    """Breaks off the first download halfway."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, self.headers["Range"]))
        status, code = REFUSALS.get(self.path.split("/")[2], (200, ""))
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        body = CONTENT[start:] if status == 200 else b""
        self.send_response(206 if start else status)
        tag = hashlib.sha256(b"other" if "/garbled/" in self.path else CONTENT).hexdigest()
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'}
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body if start else body[: len(body) // 2])

    do_GET = do_HEAD

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def stand_in():
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def download(server, home, *names, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment.update(HF_HOME=str(home), no_proxy="127.0.0.1", **variables)
    environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
    command = [sys.executable, "-c", PROGRAM, *names]
    return subprocess.check_output(command, env=environment, cwd=home, text=True).splitlines()


def test_a_download_is_pinned_and_resumes_and_each_refusal_has_its_message(tmp_path):
    with stand_in() as server:
        names = (f"hf://a/{name}" for name in REFUSALS)
        path, *messages = download(server, tmp_path, PINNED, *names)
    with open(path, "rb") as weights:
        assert weights.read() == CONTENT
    first, second = (request for request in server.requests if request[0] == "GET")
    assert f"/resolve/{COMMIT}/" in first[1] and first[2] is None and second[2] != "bytes=0-"
    causes = "is gated", "no such model", "has no model.safetensors", "too many", "status 500"
    causes += "access is refused (status 403). Check any proxy", "lacks the revision"
    assert len(messages) == len(causes)
    for message, cause in zip(messages, causes):
        assert cause in message
    paths = [path for _, path, _ in server.requests]
    assert sum("/gated/" in path for path in paths) == 1
    assert sum("/busy/" in path for path in paths) >= 4


def cache_as_main(home, name, content):
    """Leaves weights in the cache as another program would, from a later commit."""
    folder = home / "hub" / f"models--{name.replace('/', '--')}"
    path = folder / "snapshots" / ("f" * 40) / hub.WEIGHTS
    for file, data in ((path, content), (folder / "refs/main", b"f" * 40)):
        file.parent.mkdir(parents=True)
        file.write_bytes(data)
    return path


def test_only_what_is_pinned_or_named_as_the_hubs_is_taken_from_it(tmp_path):
    cache_as_main(tmp_path, PINNED, b"changed since")
    in_use = cache_as_main(tmp_path, "owner/in_use", b"of a stored run")
    cache_as_main(tmp_path, "models/large", b"a stranger's")
    (tmp_path / "models").mkdir()
    folders = "weights/small", "models/large"
    with stand_in() as server:
        pinned, cached, *messages = download(server, tmp_path, PINNED, "owner/in_use", *folders)
    assert COMMIT in pinned and Path(pinned).read_bytes() == CONTENT
    assert cached == str(in_use)
    assert len(messages) == len(folders)
    for folder, message in zip(folders, messages):
        assert f"{tmp_path / folder} does not exist" in message and f"'hf://{folder}'" in message
    assert all(PINNED in path for _, path, _ in server.requests)


def test_the_weights_that_a_round_started_from_are_found_in_any_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", tmp_path / "hub", raising=False)
    path = cache_as_main(tmp_path, PINNED, b"changed since")
    assert hub.find_by_digest(PINNED, files.digest_input(path)) == path
    assert hub.find_by_digest(PINNED, "0" * 64) is None


def test_a_damaged_download_is_not_kept(tmp_path):
    with stand_in() as server:
        (message,) = download(server, tmp_path, "hf://a/garbled")
    assert "arrives damaged" in message
    assert not list(tmp_path.rglob("model.safetensors"))


@pytest.mark.parametrize("offline, cause", [("1", "HF_HUB_OFFLINE is set"), ("0", "no connection")])
def test_without_a_connection(offline, cause, tmp_path):
    with stand_in() as server:
        pass
    (message,) = download(server, tmp_path, PINNED, HF_HUB_OFFLINE=offline)
    assert cause in message and "ResNet.weights" in message
