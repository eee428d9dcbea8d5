"""The label page's routes and folder, without a browser."""

import contextlib
import dataclasses
import gzip
import io
import json
import shutil
from unittest import mock

import color_model
import numpy as np
import pytest
import threadpoolctl
import werkzeug.test
from helpers import cli, noise, plain_data, prepared, random_dinov2_folder, save, snapshot

from naive_student.base import errors
from naive_student.estimators.inference import export
from naive_student.experiments.console import Console
from naive_student.experiments.label_page import app
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.label_page.session import Session
from naive_student.experiments.planning import runtime
from naive_student.experiments.store import models
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import painted, segments
from naive_student.input_fns.preparation import prepare

SIZE = 24, 32


class Client(werkzeug.test.Client):
    def __init__(self, session, token=None):
        super().__init__(app.App(session, token))
        self.session, self.headers = session, {app.HEADER: session.folder.marker.key}

    def send(self, route, **body):
        return self.post(route, data=json.dumps(body), headers=self.headers)

    def edit(self, key, runs=(), kind="paint", frame="a"):
        assert self.send("/edit", frame=frame, key=key, kind=kind, runs=runs).status_code == 200

    def planes(self, route="/labels", frame="a"):
        reply = self.get(route, query_string={"frame": frame}, headers=self.headers)
        return np.frombuffer(gzip.decompress(reply.data), np.uint8).reshape(2, -1)


@pytest.fixture
def start(tmp_path, once):
    for seed, name in enumerate("abcd"):
        save(tmp_path / f"footage/{name}.png", noise(seed))
    bindings = [f"DINOv2.weights = '{once('small_dino', random_dinov2_folder)}'"]

    def started(*data_dirs):
        stack.close()
        folder, sources = Folder(tmp_path / "labels"), [tmp_path / "footage"]
        stack.enter_context(folder.opened())
        session = Session(sources, folder, data_dirs, None, bindings, Console(io.StringIO()))
        session.footage.list_all(Findings())
        return Client(session)

    with contextlib.ExitStack() as stack:
        yield started


@pytest.fixture
def client(start):
    started = start()
    assert started.send("/class", name="thing").json == {"id": 1}
    return started


def test_any_request_can_be_repeated_and_a_guess_never_covers_a_stroke(client):
    for key, runs, kind in (
        ("a", [0, 0, 6], "paint"),
        ("b", [1, 4, 4], "paint"),
        ("a", [0, 0, 6], "paint"),
        ("c", [0, 0, 10], "accept"),
    ):
        client.edit(key, runs, kind)
    labels, accepted = client.planes()[:, :11].tolist()
    assert (labels, accepted) == ([0] * 4 + [1] * 4 + [0, 0, 255], [255] * 8 + [0, 0, 255])
    for key in "ccbba":
        client.edit(key, kind="undo")
    assert client.planes().min() == 255 and not client.session.folder.painted_names()
    client.edit("a", kind="redo")
    assert client.planes()[0, :7].tolist() == [0] * 6 + [255]


def test_strokes_of_one_class_are_not_taken_for_a_black_and_white_mask(client):
    client.edit("a", [0, 0, 40])
    assert prepared(client.session.folder.path)[0].train[0].pixels == [40, 0]


@pytest.mark.parametrize("fold_count", [None, 2])
def test_accepted_guesses_are_trained_on_and_never_scored(client, fold_count):
    for name in "abcd":
        client.edit(name, [0, 0, 10, 1, 10, 10], frame=name)
        client.edit(f"{name}2", [1, 0, 768], "accept", name)
    folder = client.session.folder.path
    data = prepare.prepare(folder, [], Findings(), fold_count=fold_count).for_training().data
    assert data.is_sparse
    if fold_count:
        assert data.class_pixels("train").tolist() == [40, 4 * 758]
        data = data.of_fold(0)
    assert all(list(record.pixels) == [10, 10] for record in data.train)
    assert all((segments.read(one, data.classes, False) != 255).sum() == 20 for one in data.val)


def test_an_export_is_copied_once_and_its_val_images_teach_nothing(start, tmp_path):
    data = plain_data(tmp_path / "data")
    before, client = snapshot(data), start(data)
    assert client.planes(frame="train0")[0, [0, 300, 767]].tolist() == [0, 1, 2]
    assert client.session.learner.unlearned() == ["train0", "train1", "train2"]
    client.edit("a", [255, 0, 768], frame="train0")
    client.edit("b", [2, 0, 5], frame="val0")
    client = start(data)
    assert client.planes(frame="train0").min() == 255 and client.planes(frame="val0")[0, 0] == 2
    assert snapshot(data) == before and len(prepared(tmp_path / "labels")[0].val) == 2


@pytest.mark.parametrize("name", ["", " ", "void", "thing", "x" * 101])
def test_a_class_needs_a_name_of_its_own(client, name):
    before = snapshot(client.session.folder.path)
    assert client.send("/class", name=name).status_code == 409
    assert snapshot(client.session.folder.path) == before


@pytest.mark.parametrize("name", ["total", "3", "#1", 'a, "b"', "größe 猫", "name", "1 2 3"])
def test_any_other_name_reads_back(client, name):
    client.edit("a", [client.send("/class", name=name).json["id"], 0, 5])
    assert prepared(client.session.folder.path)[0].class_names == ["background", "thing", name]


def test_other_sites_other_paths_and_odd_bodies_are_refused(client):
    edit = {"frame": "a", "key": "a", "kind": "paint", "runs": [0, 0, 1]}
    for headers in ({}, {"Host": "other.example"}, {"Origin": "http://other.example"}):
        headers = headers and {**client.headers, **headers}
        assert client.post("/edit", data=json.dumps(edit), headers=headers).status_code == 403
        assert client.get("/image?frame=a", headers=headers).status_code == 403
    assert client.get("/", headers={"Host": "other.example"}).status_code == 403
    assert client.get("/../app.py").status_code == 404
    for change in (
        {"frame": "../x"},
        {"key": "../x"},
        {"runs": [0, 760, 9]},
        {"runs": [7, 0, 1]},
        {"runs": "x"},
    ):
        assert client.send("/edit", **{**edit, **change}).status_code in (400, 409)
    assert client.send("/class", name="other", color=5).status_code == 400
    assert client.send("/train", recipe="/etc/other.gin").status_code == 400
    assert client.post("/edit", data=bytes(33 << 20), headers=client.headers).status_code == 413
    assert not client.session.folder.saved


def test_beyond_loopback_it_takes_a_token(client):
    guarded, host = Client(client.session, "secret"), "http://workstation:8502"
    for path in ("/", "/?token=wrong", "/state", "/report"):
        assert guarded.get(path, base_url=host, headers=guarded.headers).status_code == 403
    assert guarded.get("/?token=secret", base_url=host).status_code == 200
    assert guarded.get("/state", base_url=host, headers=guarded.headers).status_code == 200


def test_it_refuses_a_folder_of_other_things_and_one_in_use(client, tmp_path):
    words = "label", f"--input={tmp_path}/footage", "--port=0"
    cli(*words, f"--output_dir={plain_data(tmp_path / 'data')}").refused("give it as --data_dir")
    cli(*words, f"--output_dir={tmp_path}/labels").refused("another `label`")
    with pytest.raises(errors.InputError, match="no labels yet"):
        prepared(tmp_path / "labels")


def test_a_hairline_outlasts_shrinking():
    ids = np.full((600, 800), 255, np.uint8)
    ids[301, 100:700] = 3
    assert (painted.shrink(ids, (60, 80)) == 3).sum() == 60


def test_openblas_has_no_threads_for_a_fork_to_deadlock(start):
    with threadpoolctl.threadpool_limits(2, "blas"):
        start()
        pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    assert {pool["num_threads"] for pool in pools} == {1}


@pytest.mark.parametrize("failing", ["listing", "learning"])
def test_a_failure_at_the_start_is_shown_and_stops_nothing_else(client, monkeypatch, failing):
    session, failure = client.session, errors.InputError("It is damaged.")
    session.learner.view, session.guide.read = mock.Mock(), mock.Mock(return_value=[])
    if failing == "listing":
        session.footage.list_all = mock.Mock(side_effect=failure)
    else:
        session.learner.unlearned = mock.Mock(side_effect=[failure, []])
    monkeypatch.setattr(runtime, "release_freed_memory", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        session.work()
    assert session.state()["problem"] == failure.text
    assert session.guide.read.called == (failing == "learning")


def test_images_are_read_and_trained_on_as_the_given_models_were(tmp_path, once):
    model = tmp_path / "model"
    shutil.copytree(color_model.get(once), model)
    metadata = export.Metadata.load(model)
    dataclasses.replace(metadata, bands=[2, 1, 0], value_range=[0, 4095]).save(model)
    save(tmp_path / "footage/a.png", noise(0))
    folder, choice = Folder(tmp_path / "labels"), models.Choice(model)
    with folder.opened():
        session = Session([tmp_path / "footage"], folder, [], choice, [], Console(io.StringIO()))
        assert session.footage.decoding == Decoding(True, (2, 1, 0), (0, 4095))
        assert "dataset.bands = [2, 1, 0]" in str(session.training.commands())
