"""Starts `serve` on a loopback port of its own, and sends it requests."""

import contextlib
import http.client
import io
import json
import re

import helpers
from PIL import Image

ROUTE = "/v1/models/default"


class Server:
    """`said` is what the command has printed up to its address."""

    def __init__(self, port, said=""):
        self.port, self.said = port, said

    def send(self, method, path, body=None, headers=()):
        """Returns the response and its body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 60)
        with contextlib.closing(connection):
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response, response.read()

    def ask(self, path, body=None, headers=()):
        """Gets, or posts a body. Returns the status and the content, parsed if it is JSON."""
        body = json.dumps(body) if isinstance(body, (dict, list)) else body
        response, content = self.send("GET" if body is None else "POST", path, body, headers)
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(content) if is_json else content

    def ok(self, path, body=None, headers=()):
        """Returns the content for a path below the model's route, which must answer 200."""
        status, content = self.ask(ROUTE + path, body, headers)
        assert status == 200, content
        return content


@contextlib.contextmanager
def serving(model, command=helpers.COMMAND):
    """Yields a Server, and checks that it ends without an error or a warning."""
    process = helpers.start("serve", f"--model={model}", "--port=0", command=command)
    try:
        said = ""
        while "http://" not in said:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            said += line
        yield Server(int(re.search(r"http://127\.0\.0\.1:(\d+)/", said)[1]), said)
    finally:
        process.terminate()
    outcome = helpers.finish(process)
    assert (outcome.status, outcome.err) == (0, ""), outcome.err


def encoded(image, image_format="PNG", **options):
    """Returns an array as the bytes of an image file."""
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, image_format, **options)
    return stream.getvalue()
