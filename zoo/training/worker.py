"""The entry point of a worker process that `zoo.training.workers` starts."""

import contextlib
import os
import pickle
import socket
import stat
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from zoo import messages
from zoo.core import process
from zoo.errors import UserError, ZooError
from zoo.training.workers import restrict_to_loopback


def work() -> None:
    """Runs the pickled job from stdin, and pickles any expected error to stdout."""
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job, port, level = pickle.load(sys.stdin.buffer)
    messages.show(level)
    process.favour_speed()

    def fail(error: BaseException) -> NoReturn:
        pickle.dump(error, reports)
        reports.flush()
        os._exit(1)

    threading.Thread(target=_end_with_parent, daemon=True).start()
    threading.Thread(target=_keep_to_loopback, args=[port, fail], daemon=True).start()
    try:
        job()
    except (ZooError, OSError, KeyboardInterrupt) as error:
        fail(error)
    # Skip TensorFlow's shutdown, which would wait for workers that have already exited.
    os._exit(0)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _keep_to_loopback(port: int, fail: Callable[[BaseException], NoReturn]) -> None:
    """Restricts the worker's port to the loopback interface, once TensorFlow has opened it.

    TensorFlow listens on every interface without authentication, and has no setting to prevent it.
    """
    while True:
        for descriptor in filter(_is_socket, map(int, os.listdir("/dev/fd"))):
            with contextlib.suppress(OSError), socket.fromfd(descriptor, socket.AF_INET6, 0) as own:
                is_listening = own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if is_listening and own.getsockname()[1] == port:
                    try:
                        restrict_to_loopback(own)
                    except UserError as error:
                        fail(error)
                    return
        time.sleep(0.02)


def _is_socket(descriptor: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False
