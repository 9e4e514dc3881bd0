"""A scheduler extender, which tells kube-scheduler how a model ranks the nodes for a pod."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import BinaryIO

import numpy as np
import prometheus_client as prometheus
from aiohttp import web

from zoo.errors import UserError, ZooError, warn_once
from zoo.kubernetes import objects, scheduler
from zoo.kubernetes.cluster import ClusterView
from zoo.kubernetes.decisions import Decision, Monitor
from zoo.kubernetes.objects import Pod
from zoo.kubernetes.ranker import Ranker

_BEST, _RUNNER_UP = 10, 8
_STATUSES = {"bad_request": 400, "outdated": 503, "late": 503, "failed": 503}
# Without `nodeCacheCapable`, a request holds every node in full.
_MAX_REQUEST_BYTES = 256 << 20
# The scheduler has given up by then, so the answer would only delay later ones.
_LONGEST_WAIT_SECONDS = 1.0


def make_app(
    rank: Ranker, view: ClusterView, log: BinaryIO | None = None, has_preferences: bool = True
) -> web.Application:
    """Returns the extender's routes.

    Args:
        rank: The model.
        view: The cluster.
        log: Gets a line of JSON for each decision.
        has_preferences: Whether the model chooses only among the nodes that preferences put first.
    """
    # One pod at a time, since each answer depends on the one before.
    worker, monitor = futures.ThreadPoolExecutor(1), Monitor(view, log)

    def recommend(
        pod: Pod, names: Sequence[str], decision: Decision, asked: float
    ) -> dict[str, int]:
        is_late = time.monotonic() > asked + _LONGEST_WAIT_SECONDS or view.is_bound(pod)
        if is_late or not view.is_current:
            decision.outcome = "late" if view.is_current else "outdated"
            return {}
        with view.without(pod) as cluster:
            offered = best = cluster.nodes.spread_out(dict.fromkeys(names, 1)) > 0
            if has_preferences:
                best = scheduler.most_preferred(pod.template, cluster, offered)
            preferred = [cluster.nodes.names[node] for node in np.flatnonzero(best).tolist()]
            points = _points(rank(pod.template, preferred, cluster) if preferred else {})
            decision.preferred, decision.outcome = len(preferred), "no_opinion"
            if points:
                decision.node = next(iter(points))
                decision.outcome = "model" if (best == offered).all() else "model_among_preferred"
                view.assume(pod, decision.node)
        return points

    async def prioritize(request: web.Request) -> web.Response:
        asked, decision = time.monotonic(), Decision("bad_request")
        try:
            pod, names = _read_request(await request.read())
            decision = Decision(pod=pod.name, candidates=len(names))
            loop = asyncio.get_running_loop()
            points = await loop.run_in_executor(worker, recommend, pod, names, decision, asked)
        except ZooError as error:
            decision.detail = str(error)
        finally:
            monitor.record(decision, time.monotonic() - asked)
        if status := _STATUSES.get(decision.outcome):
            warn_once(f"Pods are being scheduled without the model. {decision.reason}")
            return web.json_response({"error": decision.reason}, status=status)
        return web.json_response([{"Host": name, "Score": points.get(name, 0)} for name in names])

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus.generate_latest(monitor.registry), headers=headers)

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if view.is_current else 503)

    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.add_routes([web.post("/prioritize", prioritize), web.get("/readyz", ready)])
    app.add_routes([web.get("/metrics", metrics)])
    return app


def _read_request(body: bytes) -> tuple[Pod, list[str]]:
    try:
        given = json.loads(body)
        names = given.get("NodeNames") or [n["metadata"]["name"] for n in given["Nodes"]["items"]]
        return objects.parse_pod(given["Pod"]), list(map(str, names))
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError("The request must be JSON with a Pod, and NodeNames or Nodes.") from None


def _points(scores: Mapping[str, float]) -> dict[str, int]:
    """Gives the best node alone the full score, so that the scheduler's choice can be foreseen."""
    ranked = sorted(scores, key=lambda name: -scores[name])
    return {
        name: _RUNNER_UP - place * _RUNNER_UP // len(ranked) if place else _BEST
        for place, name in enumerate(ranked)
    }
