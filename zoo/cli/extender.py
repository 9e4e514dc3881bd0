"""`zoo extender`: connects a model to a cluster, and answers kube-scheduler until stopped."""

import contextlib
import gc
import logging

from aiohttp import web

from zoo.cli.common import MODEL_HELP
from zoo.cli.flags import CommandLine
from zoo.core.options import Waivers
from zoo.kubernetes import cluster, extender, scheduler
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
    line.define("decision_log", str, None, "A file that gets a line of JSON for each decision.")


def run(line: CommandLine) -> int:
    given = line.parse_own("model")
    model: Model | ServedModel = load(given["model"], server=given["server"])
    options = model.options(line.parse_options(model.problem))
    rank, host = model.problem.ranker(model, options, given["app_label"]), given["host"]
    has_preferences = scheduler.PREFERENCES not in Waivers(getattr(options, "ignore", None))
    port = free_port(host, given["port"])
    view = cluster.follow(given["kubeconfig"])
    # Until this ends nothing listens, so the scheduler does not wait for it.
    rank.warm_up()
    ready = f"The extender for {model.name} listens at http://{address(host, port)}"
    gc.freeze()  # A collection would otherwise walk all that has been imported, during a request.
    with contextlib.ExitStack() as stack:
        path = given["decision_log"]
        log = stack.enter_context(open(path, "ab", buffering=0)) if path else None
        app = extender.make_app(rank, view, log, has_preferences)
        web.run_app(
            app, host=host, port=port, access_log=None, print=lambda _: _log.info("%s", ready)
        )
    return 0
