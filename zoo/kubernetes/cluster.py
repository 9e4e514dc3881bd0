"""A live view of a cluster's nodes and pods, which the official client keeps up to date."""

import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from zoo.errors import UserError, warn_once
from zoo.kubernetes import objects
from zoo.kubernetes.objects import Json, Node, Pod, Snapshot

_log = logging.getLogger(__name__)

_ASSUMED_SECONDS = 30.0
_RETRY_SECONDS, _WATCH_SECONDS = 1.0, 60
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterView:
    """What the API server has said, and the placements that it has not confirmed yet.

    The scheduler asks about the next pod before the last one's binding shows in a watch. So a pod
    is assumed to be on the node that was recommended, until the API server says where it is.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[str, dict[str, Any]] = {"nodes": {}, "pods": {}}
        self._current: set[str] = set()
        self._assumed: dict[str, tuple[Pod, float]] = {}
        self._nodes: list[Node] | None = None

    @property
    def is_current(self) -> bool:
        return len(self._current) == len(self._known)

    def snapshot(self, without: Pod) -> Snapshot:
        with self._lock:
            nodes, pods = self._known["nodes"], dict(self._known["pods"])
            if self._nodes is None:
                self._nodes = list(nodes.values())
            for uid, (pod, until) in list(self._assumed.items()):
                if time.monotonic() > until or (uid in pods and pods[uid].node):
                    del self._assumed[uid]
                else:
                    pods[uid] = pod
            pods.pop(without.uid, None)
            # Pods outlive a deleted node for a while.
            return Snapshot(
                self._nodes, [p for p in pods.values() if not p.node or p.node in nodes]
            )

    def assume(self, pod: Pod, node: str) -> None:
        with self._lock:
            self._assumed[pod.uid] = pod._replace(node=node), time.monotonic() + _ASSUMED_SECONDS

    def replace(self, kind: str, items: list[Json]) -> None:
        found = {_key(kind, item): _parse(kind, item) for item in items}
        with self._lock:
            self._known[kind] = {key: each for key, each in found.items() if each}
            self._nodes = None
            self._current.add(kind)

    def apply(self, kind: str, item: Json, is_deleted: bool) -> None:
        key, found = _key(kind, item), None if is_deleted else _parse(kind, item)
        with self._lock:
            # Most updates of a node are heartbeats, which change nothing here.
            if kind == "nodes" and found != self._known[kind].get(key):
                self._nodes = None
            if found:
                self._known[kind][key] = found
            else:
                self._known[kind].pop(key, None)
                self._assumed.pop(key, None)

    def mark_outdated(self, kind: str) -> None:
        self._current.discard(kind)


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
            reply = ask(_preload_content=False, **settings)
            listed = json.loads(reply.data)
            if "items" not in listed:
                raise ConnectionError(listed.get("message"))
            view.replace(kind, listed["items"])
            _log.info("Following %s %s.", f"{len(listed['items']):,}", kind)
            version, last_fault = listed["metadata"]["resourceVersion"], ""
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


def _key(kind: str, item: Json) -> str:
    return str(item["metadata"]["name" if kind == "nodes" else "uid"])


def _parse(kind: str, item: Json) -> Node | Pod | None:
    try:
        return objects.parse_node(item) if kind == "nodes" else objects.parse_pod(item)
    except UserError as error:
        warn_once(f"Leaving out {error}")
        return None
