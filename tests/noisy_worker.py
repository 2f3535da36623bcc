"""Provide worker functions that misuse the standard streams, as libraries do. They run on Python 3.8."""

import ctypes
import os
import subprocess
import sys

GRANDCHILD = (
    "import os, sys; os.write(1, b'subprocess\\n'); os.write(2, b'its errors\\n'); sys.exit(sys.stdin.read() or 0)"
)


def write_everywhere(parent):
    """Send three messages, and write to the standard output and error in every way between them."""
    parent.send({"first": 1})
    print("print")
    os.write(1, b"descriptor 1\n")
    os.write(2, b"descriptor 2\n")
    parent.send(b"second")
    libc = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    libc.puts(b"C library")
    libc.fflush(None)
    subprocess.run([sys.executable, "-S", "-c", GRANDCHILD], check=True, close_fds=False)
    parent.send({"third": 3})


def read_input_then_echo(parent):
    """Send what the standard input holds, and then the parent's next message."""
    parent.send({"input": sys.stdin.read()})
    parent.send({"message": parent.heard.get()})


def start_daemon(parent):
    """Start a program that outlives this process and inherits all that it can, and send its process id."""
    parent.send({"pid": subprocess.Popen(["sleep", "600"], close_fds=False).pid})
