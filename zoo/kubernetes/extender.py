"""A scheduler extender, which tells kube-scheduler how a model ranks the nodes for a pod."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from concurrent import futures

from aiohttp import web

from zoo.errors import UserError, ZooError, warn_once
from zoo.kubernetes import objects
from zoo.kubernetes.cluster import ClusterView
from zoo.kubernetes.objects import Json, Pod, Ranker

_BEST, _RUNNER_UP = 10, 8
# Without `nodeCacheCapable`, a request holds every node in full.
_MAX_REQUEST_BYTES = 256 << 20
# The scheduler has given up by then, so the answer would only delay later ones.
_LONGEST_WAIT_SECONDS = 1.0


def make_app(rank: Ranker, view: ClusterView) -> web.Application:
    # One pod at a time, since each answer depends on the one before.
    worker = futures.ThreadPoolExecutor(1)

    def recommend(pod: Pod, names: Sequence[str], deadline: float) -> list[Json]:
        if time.monotonic() > deadline:
            raise ZooError("Earlier requests took too long.")
        cluster = view.snapshot(without=pod)
        points = _points(rank(pod, names, cluster) if cluster.nodes else {})
        if points:
            view.assume(pod, next(iter(points)))
        return [{"Host": name, "Score": points.get(name, 0)} for name in names]

    async def prioritize(request: web.Request) -> web.Response:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        try:
            pod, names = _read_request(await request.read())
        except UserError as error:
            return web.json_response({"error": str(error)}, status=400)
        try:
            if not view.is_current:
                raise ZooError("The view of the cluster is not up to date.")
            loop = asyncio.get_running_loop()
            return web.json_response(
                await loop.run_in_executor(worker, recommend, pod, names, deadline)
            )
        except ZooError as error:
            warn_once(f"Pods are being scheduled without the model. {error}")
            return web.json_response({"error": str(error)}, status=503)

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if view.is_current else 503)

    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.add_routes([web.post("/prioritize", prioritize), web.get("/readyz", ready)])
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
