"""Two workers on hosts of their own: one is killed, and the resumed run must equal an unbroken one.

    python -m benchmarks.namespaces

The hosts are network namespaces that reach only each other, so this needs root and iproute2.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import zoo
from benchmarks.data import ONE_THREAD, offer_help

HOSTS = {f"zoo-{os.getpid()}-{index}": f"192.0.2.{index + 1}" for index in range(2)}
SETTINGS = "Stage.steps=60", "Stage.validate_every=20", "Run.report_instances=2"
EXAMPLES = Path(__file__).parents[1] / "examples"


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def two_hosts() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        one, other = HOSTS
        ip("-n", one, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", other)
        for host, address in HOSTS.items():
            ip("-n", host, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", host, "link", "set", device, "up")
        yield


@contextlib.contextmanager
def training(run: Path) -> Iterator[list[subprocess.Popen]]:
    command = [sys.executable, "-m", "zoo", "train", f"--gin_file={EXAMPLES / 'knapsack.gin'}"]
    command += [f"--run_dir={run}", *(f"--gin_param={setting}" for setting in SETTINGS)]
    cluster, workers = {"worker": [f"{address}:7000" for address in HOSTS.values()]}, []
    for index, host in enumerate(HOSTS):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        own = {"TF_CONFIG": config, "no_grpc_proxy": ",".join(HOSTS.values())}
        own["PYTHONPATH"] = os.pathsep.join([str(EXAMPLES), *sys.path])
        environment = os.environ | ONE_THREAD | own
        workers.append(subprocess.Popen(["ip", "netns", "exec", host, *command], env=environment))
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


def finish(run: Path) -> str:
    with training(run) as workers:
        if any(worker.wait() for worker in workers):
            sys.exit("A worker failed.")
    return zoo.load(run).weights_digest()


def main() -> None:
    sys.path.append(str(EXAMPLES))
    with two_hosts(), tempfile.TemporaryDirectory() as folder:
        broken = Path(folder, "broken")
        with training(broken) as (chief, other):
            while chief.poll() is None and not any(broken.glob("checkpoints/*20.npz")):
                time.sleep(0.01)
            other.kill()
            killed, status = time.monotonic(), chief.wait()
        print(f"The chief stopped after {time.monotonic() - killed:.0f} s, with status {status}.")
        if status == 0:
            sys.exit("The run was over before the worker was killed.")
        if finish(broken) != finish(Path(folder, "unbroken")):
            sys.exit("The resumed run has other weights than the unbroken one.")
    print("The resumed run has the same weights as the unbroken one.")


if __name__ == "__main__":
    offer_help()
    main()
