"""Starts ffmpeg, with the options and the environment that every call needs."""

import functools
import os
import subprocess
from pathlib import Path
from typing import Dict, List

import imageio_ffmpeg

from naive_student.base import errors

# Playlists can pass for video and name other files or hosts, so only real containers are opened.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,m4v,h264,hevc"


def command(*arguments: str) -> List[str]:
    """Returns the command line that runs ffmpeg with these arguments."""
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-nostdin", *arguments]


def environment() -> Dict[str, str]:
    """Returns the environment for ffmpeg's process."""
    # MPEG-TS names its channels in a legacy character set. To convert them, a static ffmpeg loads
    # the system's gconv modules, which are for another C library, and crashes. With any
    # GCONV_PATH it does not read the cache that lists them.
    return {**os.environ, "GCONV_PATH": os.devnull}


def run(*arguments: str) -> "subprocess.CompletedProcess[str]":
    """Runs ffmpeg to its end, and returns its output and its log, whatever its exit status."""
    return subprocess.run(
        command(*arguments),
        capture_output=True,
        env=environment(),
        encoding="utf-8",
        errors="replace",
        check=False,
    )


@functools.lru_cache(maxsize=1)
def passthrough_option() -> List[str]:
    """Returns the option that neither repeats nor drops frames. Old and new ffmpegs differ."""
    return ["-fps_mode" if "-fps_mode" in run("-h", "long").stdout else "-vsync", "passthrough"]


def input_options(path: Path) -> List[str]:
    """Returns the options that open a video file, and nothing that it refers to."""
    whitelists = ["-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS]
    return [*whitelists, "-i", f"file:{path.absolute()}"]


def unreadable_error(path: Path, log: str) -> errors.InputError:
    """Returns the error for a video that gives no frames. The log's last line is the cause."""
    lines = log.strip().splitlines()
    cause = lines[-1].rpartition(": ")[2] if lines else "it has no frames"
    if "moov atom not found" in log:
        cause = "it has no index, as when a recording or a copy is cut short"
    return errors.InputError(f"{path} cannot be read as a video ({cause}). Replace or remove it.")
