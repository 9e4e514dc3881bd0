"""A live view of a cluster's nodes and pods, which the official client keeps up to date."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from zoo.errors import UserError, warn_once
from zoo.kubernetes import objects
from zoo.kubernetes.census import Census
from zoo.kubernetes.constraints import Node, NodeTable
from zoo.kubernetes.objects import Pod
from zoo.kubernetes.resources import Json
from zoo.kubernetes.scheduler import Cluster

_log = logging.getLogger(__name__)

_ASSUMED_SECONDS = 30.0
_RETRY_SECONDS, _WATCH_SECONDS = 1.0, 60
# The JSON of all pods at once could take gigabytes.
_PAGE_SIZE = 500
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterView:
    """What the API server has said, and the placements that it has not confirmed yet.

    The scheduler asks about the next pod before the last one's binding shows in a watch. So a pod
    is assumed to be on the node that was recommended, until the API server says where it is.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._nodes: dict[str, Node] = {}
        self._table: NodeTable | None = None
        self._pods: dict[str, Pod] = {}
        self._census = Census()
        self._assumed: dict[str, float] = {}
        """Until when each pod is taken to be on the node that it has in `_pods`."""
        self._current: set[str] = set()

    @property
    def is_current(self) -> bool:
        return self._current == {"nodes", "pods"}

    def sizes(self) -> dict[str, int]:
        return {"nodes": len(self._nodes), "pods": len(self._pods)}

    def is_bound(self, pod: Pod) -> bool:
        """Returns whether the API server has said where the pod runs."""
        with self._lock:
            known = self._pods.get(pod.uid)
            return bool(known and known.node and pod.uid not in self._assumed)

    @contextlib.contextmanager
    def without(self, pod: Pod) -> Iterator[Cluster]:
        """Yields the cluster apart from one pod. Nothing else changes it until the block ends."""
        with self._lock:
            for uid in [uid for uid, until in self._assumed.items() if time.monotonic() > until]:
                self._set_pod(uid, None)
            if self._table is None:
                self._table = NodeTable(list(self._nodes.values()))
            self._set_pod(pod.uid, None)
            yield Cluster(self._table, self._census)

    def assume(self, pod: Pod, node: str) -> None:
        with self._lock:
            self._set_pod(pod.uid, pod._replace(node=node, is_over=False))
            self._assumed[pod.uid] = time.monotonic() + _ASSUMED_SECONDS

    def replace(self, kind: str, items: Iterable[Json]) -> int:
        """Takes a complete list of the nodes or the pods, and returns its length."""
        listed = set()
        for item in items:
            listed.add(_key(kind, item))
            self.apply(kind, item, is_deleted=False)
        with self._lock:
            for key in (self._nodes if kind == "nodes" else self._pods).keys() - listed:
                self._update(kind, key, None)
            self._current.add(kind)
        return len(listed)

    def apply(self, kind: str, item: Json, is_deleted: bool) -> None:
        key, found = _key(kind, item), None if is_deleted else _parse(kind, item)
        with self._lock:
            self._update(kind, key, found)

    def mark_outdated(self, kind: str) -> None:
        self._current.discard(kind)

    def _update(self, kind: str, key: str, found: Any) -> None:
        if kind == "pods":
            if not (key in self._assumed and found and not found.node):
                self._set_pod(key, found)
        # Most updates of a node are heartbeats, which change nothing here.
        elif found != self._nodes.get(key):
            self._table = None
            self._nodes[key] = found
            if not found:
                del self._nodes[key]

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        self._assumed.pop(uid, None)
        if old := self._pods.pop(uid, None):
            self._census.add(old.template, old.node, -1)
        if pod and not pod.is_over:
            self._pods[uid] = pod
            self._census.add(pod.template, pod.node)


def follow(kubeconfig: str | None) -> ClusterView:
    """Starts to follow the cluster of a kubeconfig file, or else the one that this runs in."""
    try:
        from kubernetes import client, config
    except ImportError:
        raise UserError(
            "The extender needs the Kubernetes client: pip install kubernetes"
        ) from None
    try:
        config.load_kube_config(kubeconfig) if kubeconfig else config.load_config()
    except Exception as error:  # A damaged file raises YAML's errors, or any other.
        raise UserError(
            f"No cluster is configured ({' '.join(str(error).split())}). Pass --kubeconfig."
        ) from None
    api, view = client.CoreV1Api(), ClusterView()
    for arguments in (
        ("nodes", api.list_node, {}),
        ("pods", api.list_pod_for_all_namespaces, {"field_selector": _UNFINISHED}),
    ):
        threading.Thread(target=_list_and_watch, args=(view, *arguments), daemon=True).start()
    return view


def _list_and_watch(view: ClusterView, kind: str, ask: Callable[..., Any], filters: Json) -> None:
    from kubernetes import watch

    # Without a timeout, a connection that died in silence would look like a quiet cluster.
    settings, last_fault = filters | {"_request_timeout": 2 * _WATCH_SECONDS}, ""
    while True:
        try:
            listed: Json = {}
            count = view.replace(kind, _list(ask, settings, listed))
            _log.info("Following %s %s.", f"{count:,}", kind)
            version, last_fault = listed["resourceVersion"], ""
            while True:
                place = {"resource_version": version, "timeout_seconds": _WATCH_SECONDS}
                events = watch.Watch("object").stream(
                    ask, allow_watch_bookmarks=True, **place, **settings
                )
                for event in events:
                    version = event["raw_object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        view.apply(kind, event["raw_object"], event["type"] == "DELETED")
        except Exception as error:  # Whatever went wrong, listing again is the remedy.
            view.mark_outdated(kind)
            if type(error).__name__ != last_fault:
                cause = " ".join(str(error).split())[:300]
                _log.warning("Cannot follow the %s, and will keep trying: %s", kind, cause)
            last_fault = type(error).__name__
            time.sleep(_RETRY_SECONDS)


def _list(ask: Callable[..., Any], settings: Json, metadata: Json) -> Iterator[Json]:
    """Yields the objects page by page, and leaves the list's own metadata in `metadata`."""
    token: str | None = ""
    while token is not None:
        reply = ask(_preload_content=False, limit=_PAGE_SIZE, _continue=token, **settings)
        if "items" not in (page := json.loads(reply.data)):
            raise ConnectionError(page.get("message"))
        yield from page["items"]
        metadata.update(page["metadata"])
        token = page["metadata"].get("continue") or None


def _key(kind: str, item: Json) -> str:
    return str(item["metadata"]["name" if kind == "nodes" else "uid"])


def _parse(kind: str, item: Json) -> Node | Pod | None:
    try:
        return objects.parse_node(item) if kind == "nodes" else objects.parse_pod(item)
    except UserError as error:
        warn_once(f"Leaving out {error}")
        return None
