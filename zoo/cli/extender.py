"""`zoo extender`: connects a model to a cluster, and answers kube-scheduler until stopped."""

import logging

from aiohttp import web

from zoo.core.types import Json
from zoo.kubernetes import cluster, extender
from zoo.models import Model, ServedModel
from zoo.serving.listening import address, free_port

_log = logging.getLogger(__name__)


def run_extender(model: Model | ServedModel, options: Json, flags: Json) -> None:
    settings = model.record.arguments, model.predict, model.options(options), flags["app_label"]
    rank, host = model.problem.ranker(*settings), flags["host"]
    port = free_port(host, flags["port"])
    view = cluster.follow(flags["kubeconfig"])
    # Until this ends nothing listens, so the scheduler does not wait for it.
    rank.warm_up()
    ready = f"The extender for {model.name} listens at http://{address(host, port)}"
    app = extender.make_app(rank, view)
    web.run_app(app, host=host, port=port, access_log=None, print=lambda _: _log.info("%s", ready))
