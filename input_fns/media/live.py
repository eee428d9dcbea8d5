"""Reads a camera, a stream or a pipe, and always gives its newest frame.

Only the source that the user has named is opened: ffmpeg gets no format that can name another. No
part of a URL but its host is ever shown, as cameras take passwords in any part.
"""

import contextlib
import math
import os
import queue
import re
import socket
import stat
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from http import client
from pathlib import Path
from typing import IO, Any, Callable, Generator, List, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns.media import frames, images, video, video_streams

STALL_SECONDS = 10.0  # Without a frame, after which a connection is made anew.
_PIPE_STALLS = 6  # A pipe cannot be opened again, and gets so many times as long.
_RETRY_SECONDS = 1.0
_CLOCK_GAIN = 1.05  # A recording's clock runs fast by this, so that no delay can stay.
_FORMATS = f"{video_streams.CONTAINERS},nut,yuv4mpegpipe,mpjpeg,mjpeg,jpeg_pipe,png_pipe,ppm_pipe"
_PIPE_OPTIONS = "-protocol_whitelist", "pipe", "-format_whitelist", _FORMATS, "-i", "pipe:0"
# The limit on pixels, and no wait for more of the stream than its first frames.
_QUICK = "-v repeat+error -max_pixels 50000000 -analyzeduration 500000 -thread_type slice"
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+]*)://(?:(.*)@(?=[\w.:\[\]-]+(?:[/?]|$)))?(.*)", re.DOTALL)
_SCHEMES = "rtsp", "http", "https"


class Source(NamedTuple):
    """A live input.

    Attributes:
      kind: 'rtsp', 'http', 'https', 'camera' or 'pipe'.
      name: For messages and outputs.
      location: A path, '-', or a URL without its login.
      login: The user's name and the password, if the URL had them.
    """

    kind: str
    name: str
    location: str
    login: Optional[Tuple[str, str]] = None

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


def source_of(text: files.PathLike) -> Optional[Source]:
    """Returns the live input that --input names, or None for a file or a folder."""
    text = os.fspath(text)
    url = _URL.fullmatch(text)
    if url:
        scheme, (user, _, password) = url[1].lower(), (url[2] or "").partition(":")
        host = re.match(r"([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(?=[/?]|$)", url[3])
        if scheme not in _SCHEMES or not host:
            raise errors.InputError(
                "--input: a URL must start with rtsp://, http:// or https://, and a host."
            )
        login = (urllib.parse.unquote(user), urllib.parse.unquote(password)) if url[2] else None
        return Source(scheme, f"{scheme}://{host[0]}", f"{scheme}://{url[3]}", login)
    if text == "-":
        return Source("pipe", "stdin", text)
    mode = os.stat(text).st_mode if os.path.exists(text) else 0
    if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode):
        return Source("pipe" if stat.S_ISFIFO(mode) else "camera", text, text)
    return None


class _Arrival(NamedTuple):
    pixels: np.ndarray
    seconds: float


class Reader:
    """Decodes a source in a thread of its own.

    A frame that has not been taken when the next is due is dropped. A camera's is due when it
    arrives. A pipe or a file on a web server may be faster than its own clock, and is then held
    back to that.

    Attributes:
      dropped: How many frames have been dropped so far.
    """

    def __init__(self, source: Source, say: Callable[[str], None]) -> None:
        self.dropped, self._source, self._say = 0, source, say
        self._condition = threading.Condition()
        self._newest: Optional[_Arrival] = None
        self._process: Optional[subprocess.Popen] = None
        self._failure: Optional[BaseException] = None
        self._is_over = self._has_frames = self._is_broken = self._is_picture = False
        self._is_recording = source.kind == "pipe"
        self._first_at: Optional[float] = None
        self._heard_at = time.monotonic()

    def frames(
        self, fps: Optional[float] = None, seconds: Optional[float] = None
    ) -> Generator[frames.Frame, None, None]:
        """Yields frames of the first one's size, timed from it.

        Args:
          fps: The most to take from each second.
          seconds: Ends it so long after the first frame.

        Raises:
          InputError: If the source gives no frame at all.
          RunError: If a pipe falls silent.
        """
        limit = video_streams.single_blas_thread()
        threading.Thread(target=self._read, args=[fps], daemon=True).start()
        size, number, started = None, 0, time.monotonic()
        clip, seconds = Path(self._source.name), seconds or math.inf
        try:
            while True:
                with self._condition:
                    self._condition.wait_for(lambda: self._newest or self._is_over, 0.2)
                    arrival, self._newest, is_over = self._newest, None, self._is_over
                    self._condition.notify_all()
                is_late = time.monotonic() >= (self._first_at or started + STALL_SECONDS) + seconds
                if is_late or (arrival and arrival.seconds >= seconds):
                    break
                if arrival:
                    size = size or arrival.pixels.shape[:2]
                    pixels = images.resize(arrival.pixels, (size[0], size[1]))
                    yield frames.Frame(pixels, clip, number, time=round(arrival.seconds, 3))
                    number += 1
                elif is_over:
                    break
                else:
                    self._watch(1 / fps if fps else 0)
            if self._failure or not number:
                raise self._failure or self._error("it sent nothing")
        finally:
            self._end()
            limit.restore_original_limits()

    def _end(self) -> None:
        with self._condition:
            self._is_over = True
            self._condition.notify_all()
            if self._process:
                self._process.kill()

    def _watch(self, period: float) -> None:
        """Ends a connection that has stalled. No frame is due for `period` seconds after one."""
        silence = time.monotonic() - self._heard_at
        overdue = silence - period if self._has_frames else silence
        if self._is_recording and overdue > _PIPE_STALLS * STALL_SECONDS:
            raise errors.RunError(
                f"{self._source.name} has sent no frame for {silence:.0f} seconds. Check what "
                "feeds it."
            )
        if not self._is_recording and overdue > STALL_SECONDS and self._process:
            self._process.kill()

    def _error(self, cause: str) -> errors.InputError:
        _, _, location, login = self._source
        for secret in filter(
            None, [login[1] if login else "", location if "//" in location else ""]
        ):
            cause = cause.replace(secret, "***").replace(urllib.parse.quote(secret, ""), "***")
        return errors.InputError(
            f"--input: {self._source.name} gives no video ({cause}). Check the address and any "
            "login. Playlists are not followed."
        )

    def _read(self, fps: Optional[float]) -> None:
        try:
            while not self._is_over:
                self._heard_at, self._has_frames = time.monotonic(), False
                try:
                    cause = self._read_connection(fps)
                except OSError as error:
                    cause = str(getattr(error, "reason", error))
                except (ValueError, client.HTTPException) as error:  # Their texts quote the URL.
                    cause = type(error).__name__
                if self._first_at is None:
                    raise self._error(cause)
                if self._is_recording or self._is_over:
                    break
                if not self._is_broken and not (self._is_picture and self._has_frames):
                    self._is_broken = True
                    self._say(f"{self._source.name} has broken off or stalled. Reconnecting...")
                time.sleep(_RETRY_SECONDS)
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    def _read_connection(self, fps: Optional[float]) -> str:
        """Hands over frames until the connection ends, and returns ffmpeg's last complaint."""
        with contextlib.ExitStack() as stack:
            options, stdin, response = self._open(stack)
            filters = [*([video_streams.period_filter(fps)] if fps else []), video.LOG_TIME]
            output = "-map", "0:v:0", *video_streams.passthrough_option(), "-vf", ",".join(filters)
            with self._condition:  # After `_end`, nothing would stop one that stalls.
                if self._is_over:
                    return "it sent nothing"
                process = self._process = subprocess.Popen(
                    video_streams.command(*_QUICK.split(), *options, *output, *video.PPM_OUTPUT),
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=video_streams.environment(),
                    start_new_session=True,
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            assert process.stdout is not None
            if response:
                threading.Thread(target=_copy, args=[response, process.stdin], daemon=True).start()
            times: queue.Queue = queue.Queue()
            complaint = ["it sent nothing"]
            log = threading.Thread(
                target=_read_log, args=[process.stderr, times, complaint], daemon=True
            )
            log.start()
            first_time = None
            for pixels in video.read_ppm(stack.enter_context(process.stdout)):
                own_time = times.get(timeout=STALL_SECONDS)
                first_time = own_time if first_time is None else first_time
                if self._is_broken:
                    self._is_broken = False
                    self._say(f"{self._source.name} is back.")
                self._hand_over(pixels, own_time - first_time)
                if self._is_over:
                    break
            process.kill()
            log.join()
        return complaint[0]

    def _open(self, stack: contextlib.ExitStack) -> Tuple[List[str], Any, Any]:
        """Returns ffmpeg's input options, its standard input, and any response to copy there."""
        kind, _, location, login = self._source
        if kind == "camera":
            return ["-f", "v4l2", "-i", location], subprocess.DEVNULL, None
        if kind == "pipe":
            path = Path(location)
            stdin = None if location == "-" else stack.enter_context(path.open("rb"))
            return list(_PIPE_OPTIONS), stdin, None
        if kind == "rtsp":
            # A static ffmpeg cannot look up a host's name.
            parts = urllib.parse.urlsplit(location)
            addresses = socket.getaddrinfo(parts.hostname, None)
            address = str(min(addresses, key=lambda one: one[0] != socket.AF_INET)[4][0])
            host = f"[{address}]" if ":" in address else address
            port = f":{parts.port}" if parts.port else ""
            user = ":".join(urllib.parse.quote(part, "") for part in login) + "@" if login else ""
            url = parts._replace(netloc=user + host + port).geturl()
            limits = "-protocol_whitelist rtsp,rtp,tcp -rtsp_transport tcp -f rtsp -i"
            return [*limits.split(), url], subprocess.DEVNULL, None
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if login:
            passwords.add_password(None, self._source.name, *login)
        handlers = urllib.request.HTTPDigestAuthHandler, urllib.request.HTTPBasicAuthHandler
        opener = urllib.request.build_opener(*(handler(passwords) for handler in handlers))
        response = opener.open(location, timeout=STALL_SECONDS)
        self._is_picture = response.headers.get_content_maintype() == "image"  # Asked for anew.
        length = response.headers["Content-Length"]
        self._is_recording = bool(length) and not self._is_picture and int(length) < 2**31 - 1
        return list(_PIPE_OPTIONS), subprocess.PIPE, response

    def _hand_over(self, pixels: np.ndarray, own_seconds: float) -> None:
        now, self._has_frames = time.monotonic(), True
        self._heard_at, self._first_at = now, self._first_at or now
        seconds = own_seconds if self._is_recording else now - self._first_at
        with self._condition:
            until_due = self._first_at + seconds / _CLOCK_GAIN - now
            self._condition.wait_for(lambda: not self._newest or self._is_over, max(until_due, 0))
            self.dropped += self._newest is not None
            self._newest = _Arrival(pixels, seconds)
            self._condition.notify_all()


def _copy(response: client.HTTPResponse, pipe: IO[bytes]) -> None:
    with contextlib.suppress(OSError, client.HTTPException), response, pipe:
        for block in iter(lambda: response.read1(1 << 16), b""):
            pipe.write(block)
            pipe.flush()


def _read_log(log: IO[bytes], times: queue.Queue, complaint: List[str]) -> None:
    """Passes on each frame's time, and keeps the cause in the last other line."""
    with log:
        for line in (raw.decode(errors="replace").strip() for raw in log):
            if video.LOGGED_TIME.fullmatch(line) or line.endswith("nan"):
                times.put(float(line.split()[-1].replace("nan", "0")))
            elif line:
                complaint[0] = line.rpartition(": ")[2].rstrip(".")
