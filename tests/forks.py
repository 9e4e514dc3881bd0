"""The real command in a process of its own, forked from one that has imported TensorFlow."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["zoo.training.experiment", "zoo.exporting.verify", "matplotlib.figure"]
)


class Command:
    """`before` is called in the new process first, to plant a fault there."""

    def __init__(self, *arguments, before=None, **environment):
        descriptor, self._log = tempfile.mkstemp()
        os.close(descriptor)
        given = list(map(str, arguments)), before, environment, self._log
        self.process = _CONTEXT.Process(target=_run, args=given)
        self.process.start()

    def finish(self, timeout=180):
        """The exit status, and all that was printed."""
        self.process.join(timeout)
        status = self.process.exitcode
        self.process.kill()
        printed = Path(self._log).read_text()
        os.unlink(self._log)
        return status, printed


def _run(arguments, before, environment, log):
    from zoo.cli.main import main

    with open(log, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    os.environ.update(environment)
    if before:
        before()
    sys.exit(main(arguments))


def at_step(count, action):
    """Calls `action` just before this process's training step of that number."""
    from zoo.training.stages import BuiltStage

    step, calls = BuiltStage.step, iter(range(10**9))

    def counted(*arguments):
        if next(calls) == count:
            action()
        return step(*arguments)

    BuiltStage.step = counted


def signal_at_step(count, number, delay=0.0):
    import threading

    at_step(count, threading.Timer(delay, os.kill, [os.getpid(), number]).start)


def die_writing(part, count):
    """SIGKILL with a file under `part` written but not yet in its place."""
    seen = iter(range(10**9))

    def watch(event, arguments):
        is_write = event == "open" and part in str(arguments[0]) and arguments[1] == "r+"
        if is_write and next(seen) == count:
            os.truncate(arguments[0], os.path.getsize(arguments[0]) // 2)
            os.kill(os.getpid(), 9)

    sys.addaudithook(watch)


def limit_files_at_step(count, size):
    """Writes then fail in the operating system, as they do on a full disk."""
    import resource

    limits = size, resource.RLIM_INFINITY
    at_step(count, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))


def poison_at_step(count):
    import knapsack

    def poison():
        stack = knapsack.stack
        knapsack.stack = lambda rows: stack(
            [row | {"value": row["value"] * float("nan")} for row in rows]
        )

    at_step(count, poison)
