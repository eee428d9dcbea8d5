"""`serve` as a process of its own, with a trained model."""

import base64
import concurrent.futures
import contextlib
import functools
import gzip
import http.client
import io
import json
import shutil
import socket
import threading

import numpy as np
import pytest
from helpers import AWKWARD, cli, noise, wait_until
from PIL import Image
from servers import ROUTE, encoded, serving
from werkzeug import exceptions

import naive_student
import naive_student as ns
from naive_student.experiments.serving import app, limits, rest


@pytest.fixture(scope="module")
def server(awkward):
    with serving(awkward.path) as started:
        yield started


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def test_every_form_of_predict_gives_the_models_answer(server, awkward):
    batch = np.stack([noise(0), noise(1)])
    expected, pixels = naive_student.load(awkward.path).predict(batch), batch.tolist()
    files = [b64(encoded(image)) for image in batch]
    for body in (
        {"instances": pixels},
        {"instances": [{"image": image} for image in pixels], "signature_name": ""},
        {"instances": files, "signature_name": "encoded"},
        {"instances": [{"image_bytes": file} for file in files], "signature_name": "encoded"},
    ):
        rows = server.ok(":predict", body)["predictions"]
        assert [row["labels"] for row in rows] == expected["labels"].tolist()
        np.testing.assert_allclose(
            [row["confidence"] for row in rows], expected["confidence"], 1e-4
        )
    for inputs in (pixels, {"image": pixels}):
        outputs = server.ok("/versions/2:predict", {"inputs": inputs})["outputs"]
        assert outputs["labels"] == expected["labels"].tolist()
    # A signature with one output leaves its name out.
    body = {"signature_name": "scores", "inputs": {"image": pixels, "scale": 1}}
    assert np.argmax(server.ok(":predict", body)["outputs"], -1).tolist() == outputs["labels"]

    mask = Image.open(io.BytesIO(server.ok(":mask", encoded(batch[0]))))
    assert (mask.mode, np.asarray(mask).tolist()) == ("P", outputs["labels"][0])
    form = b'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n%s\r\n--b--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    overlay = server.ok(":overlay", form % encoded(batch[0]), headers)
    assert overlay == server.ok(":overlay", encoded(batch[0]))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = server.ok(":mask", encoded(batch[0], "JPEG", exif=exif))
    assert Image.open(io.BytesIO(turned)).size == (24, 32)


def test_status_and_metadata(server):
    available = {
        "version": "2",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    assert server.ok("") == server.ok("/versions/2") == {"model_version_status": [available]}
    metadata = server.ok("/metadata")
    assert metadata["model_spec"] == {"name": "default", "signature_name": "", "version": "2"}
    image = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"][
        "image"
    ]
    assert image["dtype"] == "DT_UINT8"
    assert [side["size"] for side in image["tensor_shape"]["dim"]] == ["-1", "-1", "-1", "3"]


def test_head_gives_the_headers_of_get(server):
    response, _ = server.send("HEAD", "/")
    assert int(response.getheader("Content-Length")) == len(server.ask("/")[1])
    assert response.getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert response.getheader("X-Content-Type-Options") == "nosniff"


def test_bad_requests_get_their_status_and_the_error_shape(server):
    pixel, file = [[[0, 0, 0]]], encoded(noise(0))
    bodies = [b"", b"{", b"\xff", b"[" * 100_000, [], {}, {"instances": [pixel], "inputs": [pixel]}]
    bodies += [
        {"instances": rows} for rows in ([], 3, [[]], pixel, [pixel, [[[0, 0]]]], [{"x": 1}])
    ]
    bodies += [{"inputs": [[[[0, 0, value]]]]} for value in (256, -1, 0.5, "1", None, 10**30)]
    bodies += [{"inputs": [pixel], "signature_name": name} for name in ("nope", ["x"], "encoded")]
    bodies += [
        {"instances": rows, "signature_name": "encoded"}
        for rows in (
            [b64(b"junk")],
            [b64(file[:-200])],
            [{"b64": 1}],
            [b64(file), b64(encoded(noise(0, (8, 8))))],
        )
    ]
    bodies.append({"inputs": {"image": [pixel], "scale": 1e9}, "signature_name": "scores"})
    cases = [(400, f"{ROUTE}:predict", body) for body in bodies]
    cases += [(400, f"{ROUTE}:mask", b"junk"), (405, f"{ROUTE}:predict", None), (404, "/x", None)]
    cases += [(404, "/v1/models/other:predict", {}), (404, f"{ROUTE}/versions/7", None)]
    cases += [
        (413, f"{ROUTE}:predict", b" " * (limits.BODY_BYTES + 1)),
        (413, f"{ROUTE}:mask", encoded(np.zeros((8000, 8000), bool))),
        (
            413,
            f"{ROUTE}:predict",
            {
                "inputs": [b64(encoded(np.zeros((2000, 2000), bool)))] * 2,
                "signature_name": "encoded",
            },
        ),
    ]
    for expected, path, body in cases:
        status, content = server.ask(path, body)
        assert (status, list(content)) == (expected, ["error"]), (str(body)[:80], content)
    status, content = server.ask(f"{ROUTE}:mask", b"", {"Content-Length": str(1 << 40)})
    assert (status, content) == (413, {"error": limits.BODY_TOO_LARGE})
    server.ok(":mask", file)


def test_a_gzipped_body_is_read_within_the_limit(server):
    body, zipped = json.dumps({"instances": [noise(0).tolist()]}), {"Content-Encoding": "gzip"}
    packed, file = gzip.compress(body.encode()), encoded(noise(0))
    assert server.ok(":predict", packed, zipped) == server.ok(":predict", body)
    assert server.ok(":mask", gzip.compress(file), zipped) == server.ok(":mask", file)
    for status, content, headers in (
        (400, packed[:-20], zipped),
        (400, body, zipped),
        (413, gzip.compress(bytes(limits.BODY_BYTES + 1), 1), zipped),
        (415, packed, {"Content-Encoding": "br"}),
    ):
        assert server.ask(f"{ROUTE}:predict", content, headers)[0] == status


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM"])
def test_an_image_that_is_cut_anywhere_never_gets_500(image_format, server):
    file = encoded(noise(0), image_format)
    for length in [*range(1, 200, 3), *range(200, len(file), 211), len(file) - 1]:
        assert server.ask(f"{ROUTE}:mask", file[:length])[0] in (200, 400), length


def test_numbers_that_are_not_finite_never_reach_the_answer(server):
    for value in (float("inf"), float("nan"), 1e300):
        body = {"signature_name": "decide", "inputs": [[[[value] * 7]]]}
        assert server.ask(f"{ROUTE}:predict", body)[0] == 400
    assert app.as_json({"a": [1.5, -np.inf, np.nan, "NaN"]}).body == b'{"a":[1.5,null,null,"NaN"]}'


def test_the_limit_on_scores_counts_the_classes(awkward, monkeypatch):
    predictor, image = ns.load(awkward.path).predictor, noise(0).tolist()
    model = predictor.engine.signatures, functools.partial(rest.run_on_images, predictor)
    body = json.dumps({"signature_name": "batch_scores", "instances": [image]}).encode()
    monkeypatch.setattr(limits, "JSON_SCORES", 24 * 32 * 7)
    assert np.shape(rest.predict(*model, body)["predictions"]) == (1, 24, 32, 7)
    monkeypatch.setattr(limits, "JSON_SCORES", 24 * 32 * 7 - 1)
    with pytest.raises(exceptions.RequestEntityTooLarge):
        rest.predict(*model, body)


def test_stalled_clients_keep_nobody_out(server):
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            stalled.sendall(f"POST {ROUTE}:mask HTTP/1.1\r\nContent-Length: 9\r\n\r\na".encode())
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
        stack.callback(connection.close)
        connection.request("POST", f"{ROUTE}:mask", encoded(noise(0)))
        assert connection.getresponse().status == 200


def test_overload_gets_503_and_passes(server):
    file, count = encoded(np.zeros((2000, 3000, 3), np.uint8)), 2 * limits.REQUESTS
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        requests = [pool.submit(server.send, "POST", f"{ROUTE}:mask", file) for _ in range(count)]
    responses = [request.result()[0] for request in requests]
    statuses = [response.status for response in responses]
    retry_headers = {(response.status, response.getheader("Retry-After")) for response in responses}
    assert retry_headers == {(200, None), (503, "1")}
    assert statuses.count(200) >= limits.REQUESTS
    server.ok(":mask", encoded(noise(0)))


def test_a_newer_export_is_taken_up_without_dropping_a_request(awkward, tmp_path):
    shutil.copytree(awkward.round("first") / "saved_model", tmp_path / "1")
    file, answers, stop = encoded(noise(0)), [], threading.Event()
    with serving(tmp_path) as server, concurrent.futures.ThreadPoolExecutor(1) as pool:

        def keep_asking():
            while not stop.wait(0.01):
                answers.append(
                    server.ok(":predict", {"inputs": [b64(file)], "signature_name": "encoded"})
                )

        asking = pool.submit(keep_asking)
        try:
            wait_until(lambda: answers or asking.done())
            shutil.copytree(tmp_path / "1", tmp_path / "half")
            (tmp_path / "half/saved_model.pb").write_bytes(b"half written")
            (tmp_path / "half").rename(tmp_path / "10")
            stop.wait(2.5)
            assert server.ok("")["model_version_status"][0]["version"] == "1"
            for name in ("saved_model.pb", "assets.extra/digest.json"):
                shutil.copy(awkward.round("second") / "saved_model" / name, tmp_path / "10" / name)
            wait_until(lambda: answers[-1] != answers[0] or asking.done())
        finally:
            stop.set()
        asking.result()
        assert server.ok("")["model_version_status"][0]["version"] == "10"


def test_a_photo_dropped_on_the_page_gets_its_overlay(server, chromium):
    chromium.open(f"http://127.0.0.1:{server.port}/", 375)
    assert all(name in chromium.page_text() for name in AWKWARD)
    chromium.execute_script(
        f"""const dataTransfer = new DataTransfer();
        const bytes = new Uint8Array({list(encoded(noise(0)))});
        dataTransfer.items.add(new File([bytes], {AWKWARD[0]!r}));
        document.body.dispatchEvent(new DragEvent("drop", {{dataTransfer, bubbles: true}}));"""
    )
    (overlay,) = chromium.select("#overlay")
    wait_until(lambda: overlay.get_property("naturalWidth") == 32, 60)
    assert chromium.select("#state")[0].text.startswith(AWKWARD[0])
    assert chromium.page_width() <= 375


def test_bad_flags_are_refused(server, awkward):
    model = f"--model={awkward.path}"
    cli("serve", model, f"--port={server.port}").refused("Choose another --port")
    cli("serve", model, "--port=70000").refused("from 0 to 65535")
    cli("serve", model, "--model_name=a/b").refused("--model_name")
