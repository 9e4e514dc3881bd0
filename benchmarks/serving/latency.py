"""The median and 99th percentile of every signature of every model, over REST and gRPC.

python -m benchmarks.serving.latency [MODEL ...]

One client sends one row at a time to the built-in server. The exports are kept in
runs/benchmarks/exports: remove that folder after a change.

The slow signatures are loops of tens of thousands of small ops, so their time goes into starting
ops rather than into arithmetic. That is why the built-in server runs each request on one thread,
without TensorFlow's pool.
"""

import functools
import sys
import time
from collections.abc import Callable

import grpc
import numpy as np

from benchmarks.data import offer_help
from benchmarks.serving import exports
from benchmarks.serving.clients import PREDICT, as_body, as_message, connect, serving
from benchmarks.serving.typical import MAKERS

_FEWEST, _SECONDS = 100, 1.5


def percentiles(ask: Callable[[], object]) -> str:
    ask()
    times: list[float] = []
    while len(times) < _FEWEST or sum(times) < _SECONDS:
        started = time.perf_counter()
        ask()
        times.append(time.perf_counter() - started)
    return " / ".join(f"{x:.1f}" for x in 1000 * np.percentile(times, [50, 99]))


def main() -> None:
    names = exports.export_missing(sys.argv[1:])
    print("model | signature | row | REST median / 99th percentile, ms | gRPC")
    for name in names:
        sized = MAKERS[name](1, np.random.default_rng(0)) if name in MAKERS else {}
        with (
            serving(exports.FOLDER / name) as server,
            grpc.insecure_channel(server.grpc_address) as channel,
        ):
            post, call = connect(server.port), channel.unary_unary(PREDICT)
            for signature, example in exports.examples(name).items():
                size, request = sized.get(signature, ("its example", example))
                body = as_body(request, signature)
                message = as_message(name, request, signature, example)
                assert b'"status": ["ok"]' in post(name, body)[1], (name, signature)
                askers = functools.partial(post, name, body), functools.partial(call, message)
                print(name, signature, size, *map(percentiles, askers), sep=" | ", flush=True)


if __name__ == "__main__":
    offer_help()
    main()
