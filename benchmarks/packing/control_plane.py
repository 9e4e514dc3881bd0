"""A real etcd, kube-apiserver and kube-scheduler on 127.0.0.1, with no kubelets."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config, utils

ROOT = Path(__file__).parents[2]
PROGRAMS = "etcd", "kube-apiserver", "kube-scheduler"
_NAMESPACES = "default", "kube-public", "kube-system"
_USERS = {
    "admin": "admin,admin,system:masters",
    "extender": "system:serviceaccount:kube-system:zoo-extender,extender",
}


def is_installed() -> bool:
    return all(map(shutil.which, PROGRAMS))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition: Callable[[], Any], what: str, seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(Exception):  # A server that is starting fails in many ways.
            if found := condition():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"Waited {seconds} s for {what}.")


class ControlPlane(contextlib.ExitStack):
    """Leaving its `with` block stops all that it started. The logs are in `folder`."""

    def __init__(self, folder: Path):
        super().__init__()
        self.folder, self.extender_port, self._port = folder, free_port(), free_port()

    def start(self, with_scheduler: bool = True) -> None:
        """Starts everything but the extender, with the shipped configuration and RBAC.

        The scheduler has two more profiles, `default-scheduler` and `most-allocated`.
        """
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            *(f"--{flag}-urls={etcd}" for flag in ("listen-client", "advertise-client")),
            *(f"--{flag}-urls={peer}" for flag in ("listen-peer", "initial-advertise-peer")),
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        tokens.write_text("".join(f"{token},{user}\n" for token, user in _USERS.items()))
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            *(f"--{flag}-address=127.0.0.1" for flag in ("bind", "advertise")),
            f"--secure-port={self._port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            *(f"--service-account-{flag}-file={key}" for flag in ("key", "signing-key")),
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--endpoint-reconciler-type=none",
        )
        wait_for((self.folder / "apiserver.key").exists, "the API server's certificate")
        connection = config.new_client_from_config(self._kubeconfig("admin"))
        self.api = client.CoreV1Api(connection)
        for namespace in _NAMESPACES:
            wait_for(lambda name=namespace: self.api.read_namespace(name), "the API server")
        utils.create_from_yaml(connection, str(ROOT / "deploy/kubernetes/rbac.yaml"))

        shipped = (ROOT / "deploy/kubernetes/scheduler.yaml").read_text()
        settings = yaml.safe_load(shipped.replace(":8888", f":{self.extender_port}"))
        settings["clientConnection"] = {"kubeconfig": self._kubeconfig("admin"), "qps": 1000}
        (ours,) = settings["profiles"]
        packing = ours | {"plugins": {"score": {"disabled": ours["plugins"]["score"]["disabled"]}}}
        settings["profiles"] += [packing | {"schedulerName": "most-allocated"}]
        settings["profiles"] += [{"schedulerName": "default-scheduler"}]
        (path := self.folder / "scheduler.yaml").write_text(yaml.safe_dump(settings))
        if with_scheduler:
            self._spawn("kube-scheduler", f"--config={path}", "--secure-port=0")

    @contextlib.contextmanager
    def extender(self, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
        """Runs the extender, which has only the shipped role's rights, and kills it at the end."""
        own = f"--kubeconfig={self._kubeconfig('extender')}", f"--port={self.extender_port}"
        process = self._spawn(sys.executable, "-m", "zoo", "extender", *own, *flags)
        ready = f"http://127.0.0.1:{self.extender_port}/readyz"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        wait_for(lambda: process.poll() or direct.open(ready, timeout=5), "the extender")
        if process.returncode:
            raise RuntimeError(f"The extender failed. See its log in {self.folder}.")
        yield process
        _kill(process)

    def add(self, items: Sequence[dict[str, Any]]) -> None:
        for item in items:
            if item["kind"] == "Node":
                _call(self.api.create_node, item)
            else:
                _call(self.api.create_namespaced_pod, _namespace(item), item)

    def schedule(self, pod: dict[str, Any]) -> str | None:
        """Adds a pod and returns its node. If the scheduler finds none, the pod is removed."""
        self.add([pod])
        which = pod["metadata"]["name"], _namespace(pod)
        for _ in range(6000):
            if "conditions" in (found := _call(self.api.read_namespaced_pod, *which))["status"]:
                if not (node := found["spec"].get("nodeName")):
                    _call(self.api.delete_namespaced_pod, *which, grace_period_seconds=0)
                return node
            time.sleep(0.01)
        raise TimeoutError(f"The scheduler did not try {which}.")

    def settled(self) -> dict[str, str | None]:
        """Waits until the scheduler has tried every pod, and returns each one's node."""

        def tried() -> list[dict[str, Any]]:
            listed = _call(self.api.list_namespaced_pod, "default")
            return [listed] if all("conditions" in x["status"] for x in listed["items"]) else []

        pods = wait_for(tried, "the scheduler")[0]["items"]
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}

    def remove(self, pods: Iterable[str]) -> None:
        for name in pods:
            _call(self.api.delete_namespaced_pod, name, "default", grace_period_seconds=0)

    def remove_pods(self) -> None:
        # Waiting pods go first, or they would be scheduled as the others make room.
        for which in ("spec.nodeName=", ""):
            for namespace in _NAMESPACES:
                delete = self.api.delete_collection_namespaced_pod
                _call(delete, namespace, field_selector=which, grace_period_seconds=0)

    def _kubeconfig(self, user: str) -> str:
        server = f"https://127.0.0.1:{self._port}"
        cluster = {"server": server, "certificate-authority": str(self.folder / "apiserver.crt")}
        content = {
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
            "current-context": "local",
        }
        (path := self.folder / f"{user}.kubeconfig").write_text(yaml.safe_dump(content))
        return str(path)

    def _spawn(self, *command: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{Path(command[0]).name}.log").open("ab") as log:
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        self.callback(_kill, process)
        return process


def _call(method: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
    """Calls the API without the client's own decoding, which is slow."""
    reply = method(*arguments, **settings, _preload_content=False)
    content = json.loads(reply.read())
    if content.get("status") == "Failure":
        raise RuntimeError(content["message"])
    return content


def _namespace(pod: dict[str, Any]) -> str:
    return pod["metadata"].get("namespace", "default")


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def node(
    name: str, cpu: float, memory_mib: float, gpus: int = 0, labels: dict[str, str] | None = None
) -> dict[str, Any]:
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
    resources = _resources(cpu, memory_mib, gpus) | {"pods": "110"}
    status = {"allocatable": resources, "capacity": resources}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def pod(name: str, cpu: float, memory_mib: float, gpus: int = 0, **labels: str) -> dict[str, Any]:
    resources = {"limits": _resources(cpu, memory_mib, gpus)}
    containers = [{"name": "main", "image": "none", "resources": resources}]
    spec = {"schedulerName": "zoo", "containers": containers}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _resources(cpu: float, memory_mib: float, gpus: int) -> dict[str, str]:
    amounts = {"cpu": f"{1000 * cpu:.0f}m", "memory": f"{memory_mib:.0f}Mi"}
    return amounts | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
