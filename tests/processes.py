"""Python in a process of its own, which is killed if it outlasts its limit or its test."""

import contextlib
import subprocess
import sys
import threading

LIMIT = 300
"""Seconds. It only ends a hang, so it is many times what a child takes on a busy machine."""


@contextlib.contextmanager
def started(*arguments, **options):
    """A running interpreter, whose output and errors come through pipes, as text."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, **pipes | options) as child:
        timer = threading.Timer(LIMIT, child.kill)
        timer.start()
        try:
            yield child
        finally:
            timer.cancel()
            child.kill()


def python(*arguments, status=0, **options):
    """The output and errors of an interpreter, which must end with this status."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT, **options)
    assert done.returncode == status, done.stderr
    return done
