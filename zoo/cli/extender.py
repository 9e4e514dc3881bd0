"""`zoo extender`: connects a model to a cluster, and answers kube-scheduler until stopped."""

import logging

from aiohttp import web

from zoo.cli.common import MODEL_HELP
from zoo.cli.flags import CommandLine
from zoo.kubernetes import cluster, extender
from zoo.models import Model, ServedModel, load
from zoo.serving.listening import address, free_port

_log = logging.getLogger(__name__)


def define_flags(line: CommandLine) -> None:
    line.define_once("model", f"A model for packing or placement. {MODEL_HELP}")
    line.define(
        "server",
        str,
        None,
        "Use the server at this REST address. --model is then the model's name there.",
    )
    line.define(
        "kubeconfig",
        str,
        None,
        "The kubeconfig file. The default is kubectl's, or else the cluster that this runs in.",
    )
    line.define(
        "host", str, "127.0.0.1", "The address to listen on, or 0.0.0.0 for every interface."
    )
    line.define("port", int, 8888, "The port that kube-scheduler calls, or 0 for any free one.")
    line.define("app_label", str, "app", "For placement: the label that names a pod's app.")


def run(line: CommandLine) -> int:
    given = line.parse_own("model")
    model: Model | ServedModel = load(given["model"], server=given["server"])
    options = model.options(line.parse_options(model.problem))
    settings = model.record.arguments, model.predict, options, given["app_label"]
    rank, host = model.problem.ranker(*settings), given["host"]
    port = free_port(host, given["port"])
    view = cluster.follow(given["kubeconfig"])
    # Until this ends nothing listens, so the scheduler does not wait for it.
    rank.warm_up()
    ready = f"The extender for {model.name} listens at http://{address(host, port)}"
    app = extender.make_app(rank, view)
    web.run_app(app, host=host, port=port, access_log=None, print=lambda _: _log.info("%s", ready))
    return 0
