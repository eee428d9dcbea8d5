"""A private Linux network namespace, which hides a one-machine cluster from the outside.

TensorFlow's servers listen on every interface whatever address they are given, and run any graph
that they are sent. In here, nobody else can reach them. It needs Linux, and either root or user
namespaces. Run as a program, this module makes one and holds it until its input ends.
"""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import Iterator, List, Sequence

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _call_libc(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def created() -> Iterator[List[int]]:
    """Yields descriptors for `enter`, or none where the system allows no such network."""
    with contextlib.ExitStack() as stack:
        with subprocess.Popen(
            [sys.executable, "-I", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as holder:
            assert holder.stdout is not None
            opened = [
                stack.enter_context(open(f"/proc/{holder.pid}/ns/{kind}", "rb"))
                for kind in holder.stdout.readline().split()
            ]
        yield [stream.fileno() for stream in opened]


def enter(descriptors: Sequence[int]) -> None:
    """Moves this process into the namespace. It must have only one thread."""
    for descriptor in descriptors:
        _call_libc("setns", descriptor, 0)


def _create_and_hold() -> None:
    kinds, user, group = ["net"], os.geteuid(), os.getegid()
    try:
        _call_libc("unshare", _NEW_NETWORK)
    except PermissionError:
        kinds = ["user", "net"]
        _call_libc("unshare", _NEW_USER | _NEW_NETWORK)
        # Files keep their owner, as the user is mapped to itself.
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    print(*kinds, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _create_and_hold()
