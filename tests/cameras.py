"""Cameras on loopback ports of their own: Motion JPEG over HTTP, and an RTSP server."""

import base64
import contextlib
import http.server
import itertools
import json
import socket
import subprocess
import threading
import time

from color_model import RED, scene
from helpers import wait_until
from servers import encoded

from naive_student.input_fns.media import images, video_streams

USER, PASSWORD = "viewer", "s3cr@t!"
LOGIN = f"{USER}:s3cr%40t!"


class HttpCamera(http.server.ThreadingHTTPServer):
    """Each connection takes the next of `sessions`: a size, a count, and 'cut' or 'stall'.

    Attributes:
      sent_at: When each frame was sent.
      requests: The paths that were asked for.
    """

    def __init__(self, sessions, period=0.02, picture=None):
        self.sent_at, self.requests, self.is_closed = [], [], threading.Event()
        camera, sessions = self, iter(sessions)
        picture = picture or (lambda number: scene((RED, 6 * (number % 30) - 20, 10, 24, 16)))

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                camera.requests.append(self.path)
                login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
                is_known = self.headers["Authorization"] == f"Basic {login}"
                self.send_response(200 if is_known else 401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                if self.path == "/list.m3u8":
                    listed = (
                        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{camera.url}/other.ts\n"
                    )
                    self.wfile.write(listed.encode())
                elif is_known:
                    with contextlib.suppress(OSError):
                        self.send_frames(*next(sessions, (None, 0, "cut")))

            def send_frames(self, size, count, ending):
                for _ in itertools.repeat(None, count):
                    jpeg = encoded(images.resize(picture(len(camera.sent_at)), size), "JPEG")
                    head = "--frame\r\nContent-Type: image/jpeg\r\n"
                    head += f"Content-Length: {len(jpeg)}\r\n\r\n"
                    camera.sent_at.append(time.monotonic())
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(period)
                if ending == "stall":
                    camera.is_closed.wait()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://{LOGIN}@127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.is_closed.set()
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def running(*command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def rtsp_server(mediamtx, folder):
    """Yields its process, and the URL of its one stream."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    permissions = [{"action": "publish"}, {"action": "read"}]
    settings = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": USER, "pass": PASSWORD, "permissions": permissions}],
        "paths": {"camera": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with running(mediamtx, str(folder / "mediamtx.yml")) as process:
        wait_until(is_listening, 30)
        yield process, f"rtsp://{LOGIN}@127.0.0.1:{port}/camera"


def feeding(url, size, rate=20):
    """Publishes a red box that moves."""
    source = f"color=gray:s={size[1]}x{size[0]}:r={rate}[a];color=red:s=24x16:r={rate}[b];"
    source += "[a][b]overlay=x='mod(6*n,W)'"
    encoder = "-c:v libx264 -preset ultrafast -tune zerolatency -g 10 -rtsp_transport tcp -f rtsp"
    return running(
        *video_streams.command("-re", "-f", "lavfi", "-i", source, *encoder.split(), url)
    )
