"""Reading TF_CONFIG, and starting a cluster of workers on this machine. No TensorFlow here."""

import contextlib
import json
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

from zoo.errors import UserError, ZooError, require
from zoo.training.signals import handling_stops

MAX_WORKERS = 256
RERUN = "The last checkpoint is intact, and the same command resumes from it."
# After a worker reports an interrupt, the chief gets this long to save and exit.
_GRACE_SECONDS = 20


def place_in_cluster() -> tuple[int, int]:
    """Returns the number of workers in TF_CONFIG, and this one's rank. The chief has rank 0."""
    written = os.environ.get("TF_CONFIG", "").strip()
    if written in ("", "{}"):
        return 1, 0
    try:
        config = json.loads(written)
        jobs, task = config["cluster"], config["task"]
        tasks = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, [])))]
        if all(job in ("chief", "worker") and isinstance(jobs[job], list) for job in jobs):
            return len(tasks), tasks.index((task["type"], task["index"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(
        'TF_CONFIG must read {"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": '
        '"worker", "index": N}}, with N counted from 0. Only "chief" may stand beside "worker".'
    )


def run_on_workers(count: int, job: Callable[[], object]) -> None:
    """Runs the job in `count` new processes, and raises the error of the first one that fails."""
    require(place_in_cluster()[0] == 1, "Pass --workers or set TF_CONFIG, not both.")
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        ports = [each.getsockname()[1] for each in free]
        restrict_to_loopback(free[0])  # To fail before any worker has opened a port.
    addresses = [f"127.0.0.1:{port}" for port in ports]
    level, processes = logging.getLogger("zoo").getEffectiveLevel(), []
    try:
        for rank in range(count):
            processes.append(_start(addresses, rank))
        with handling_stops(lambda: processes[0].send_signal(signal.SIGTERM)):
            for rank, process in enumerate(processes):
                assert process.stdin is not None
                with contextlib.suppress(BrokenPipeError):
                    for message in (sys.path, (job, ports[rank], logging.ERROR if rank else level)):
                        pickle.dump(message, process.stdin)
                    process.stdin.flush()
            _watch(processes)
    finally:
        for process in processes:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()


def restrict_to_loopback(listener: socket.socket) -> None:
    """Closes a port to other machines, or raises `UserError` if this system cannot."""
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except (OSError, AttributeError):
        raise UserError(
            "--workers cannot be used here, because this system cannot close the workers' ports to "
            "the network, and TensorFlow lets anyone who reaches them run code. Use --devices, or "
            "on a network that you trust, start each worker yourself with TF_CONFIG."
        ) from None


def _start(addresses: Sequence[str], rank: int) -> "subprocess.Popen[bytes]":
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = str(max((cores or 1) // len(addresses), 1))
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    environment = {
        **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"), threads),
        **os.environ,
        "TF_CONFIG": json.dumps(config),
        # Local workers use the CPU, since several processes would compete for the same GPUs.
        "CUDA_VISIBLE_DEVICES": "",
        "no_grpc_proxy": "127.0.0.1",
    }
    program = (
        "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
        "from zoo.training import worker; worker.work()"
    )
    # Each worker gets its own process session, so Ctrl-C reaches it only through this process.
    return subprocess.Popen(
        [sys.executable, "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )


def _watch(processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    while not any(codes := [process.poll() for process in processes]):
        if None not in codes:
            return
        time.sleep(0.05)
    # Report a worker that was killed by a signal first, since it caused the others' errors.
    rank = min(range(len(codes)), key=lambda n: (not codes[n], (codes[n] or 0) > 0))
    output = processes[rank].stdout
    assert output is not None
    if not (reported := output.read()):
        code = codes[rank] or 0
        if code == -signal.SIGTERM and rank == 0:
            raise KeyboardInterrupt
        how = f"was ended by {signal.Signals(-code).name}" if code < 0 else "failed, as shown above"
        raise ZooError(f"Worker {rank} {how}. {RERUN}")
    error = pickle.loads(reported)
    if isinstance(error, KeyboardInterrupt):  # The chief may still be saving.
        with contextlib.suppress(subprocess.TimeoutExpired):
            processes[0].wait(_GRACE_SECONDS)
    raise error
