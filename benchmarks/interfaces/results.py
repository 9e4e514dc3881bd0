"""Time and peak memory of every model through every interface, each beside its peer.

python -m benchmarks.interfaces.results [PART ...]

A PART is a model's problem, or one of training, dispatcher, controller, actor and proxy. Uplift's
row uses the run that `training` leaves. The script writes the tables of docs/speed.md.

A command runs with its default settings, and its peer is one classical pass. In Python, `policy` is
set against that pass, since a search would only show its time limit. A request is one that `solve
--server` sends, with 20 rounds of any search. Where each row or job is a decision of its own, the
request has one row, and then ten.
"""

import contextlib
import functools
import shutil
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np

import zoo
from benchmarks import tables
from benchmarks.data import chosen
from benchmarks.interfaces import live
from benchmarks.interfaces.clock import SCALES, command, in_a_process, milliseconds, pair
from benchmarks.interfaces.inputs import CASES, Case
from benchmarks.serving.clients import PREDICT, as_body, as_message, connect, serving
from zoo.core.formats import TableFormat
from zoo.core.methods import Budget
from zoo.core.types import Arrays, Json

_ROW_BY_ROW = "uplift", "balancing", "inference", "control", "trading"
# By this request, a trace has some jobs in flight.
_LAST_REQUEST = 30


class _EnoughError(Exception):
    pass


def time_python(model: str, methods: list[str], inputs: list[Json]) -> Json:
    def solve(method: str, flags: Json) -> None:
        others = dict(flags)
        loaded.solve(Path(others.pop("input")), method=method, **others)

    loaded = zoo.load(model)
    solve("best", inputs[0])
    return {m: [milliseconds(functools.partial(solve, m, x)) for x in inputs] for m in methods}


def time_export(model: str, folder: str) -> float:
    zoo.load(model).problem.load_task()
    started = time.perf_counter()
    zoo.export(model, folder)
    return time.perf_counter() - started


def time_load(folder: str) -> float:
    from zoo.exporting.servable import Servable

    started = time.perf_counter()
    Servable(Path(folder, "1")).warm_up()
    return time.perf_counter() - started


def commands(case: Case, inputs: list[Json], folder: Path) -> dict[str, str]:
    is_table = isinstance(zoo.load(case.model).problem.format, TableFormat)

    def run(method: str, flags: Json) -> tuple[float, float]:
        output = folder / ("answer.csv" if is_table else "answer.json")
        flags = flags | {"model": case.model, "method": method, "output": output}
        (status, megabytes), seconds = in_a_process(
            command, "solve", *(f"--{name}={value}" for name, value in flags.items())
        )
        assert not status, flags
        return seconds, megabytes

    own, peer = (np.array([run(m, flags) for flags in inputs]) for m in ("best", case.peer))
    megabytes = pair([own[-1, 1], peer[-1, 1]])
    return {"Command, s": pair(own[:, 0]), "Peer, s": pair(peer[:, 0]), "Both, MB": megabytes}


def request_for(served: zoo.ServedModel, flags: Json) -> tuple[Arrays, str]:
    """Returns a request that `solve --server` sends for this input, and its signature."""
    sent = []

    def predict(request: Arrays, signature: str = "serving_default") -> Arrays:
        sent.append((request, signature))
        if len(sent) == _LAST_REQUEST:
            raise _EnoughError
        return served.predict(request, signature)

    others = dict(flags)
    instance = served.read(Path(others.pop("input")), served.options(others))
    with contextlib.suppress(_EnoughError):
        answer = served.problem.served(served.record.arguments, predict)(instance, Budget(1, 20))
        if served.problem.name == "uplift":  # Its answer is lazy.
            answer["decisions"].counts()
    return sent[-1]


def requests(name: str, inputs: list[Json], export: Path) -> dict[str, str]:
    times = []
    with serving(export) as server, grpc.insecure_channel(server.grpc_address) as channel:
        served = zoo.load(export.name, server=f"127.0.0.1:{server.port}")
        post, call = connect(server.port), channel.unary_unary(PREDICT)
        for scale, flags in zip(SCALES, inputs, strict=True):
            request, signature = request_for(served, inputs[0] if name in _ROW_BY_ROW else flags)
            if name in _ROW_BY_ROW:
                request = {key: rows[:1].repeat(scale, axis=0) for key, rows in request.items()}
            body = as_body(request, signature)
            message = as_message(export.name, request, signature, request)
            assert set(served.predict(request, signature)["status"]) == {"ok"}
            askers = functools.partial(post, export.name, body), functools.partial(call, message)
            times.append(list(map(milliseconds, askers)))
        megabytes = server.resident_megabytes()
    rest, rpc = np.transpose(times)
    return {"REST, ms": pair(rest), "gRPC, ms": pair(rpc), "Server's MB": pair([megabytes])}


def measure_model(name: str, folder: Path) -> None:
    case, export = CASES[name], folder / name
    inputs = [case.write(scale, folder) for scale in SCALES]
    # This comes first, since it also leaves the compiled solvers in their cache.
    own, peer = in_a_process(time_python, case.model, ["policy", case.peer], inputs)[0].values()
    solving = {"Python, ms": pair(own), "Peer, ms": pair(peer)} | commands(case, inputs, folder)
    report(case.label, solving)
    exporting, _ = in_a_process(time_export, case.model, str(export))
    loading, _ = in_a_process(time_load, str(export))
    served = {"Export, s": pair([exporting]), "Load, s": pair([loading])}
    served |= requests(name, inputs, export)
    report(case.label.partition(",")[0], served)
    shutil.rmtree(export)


def measure_door(name: str) -> None:
    if name == "actor":
        in_a_process(command, "export", "--model=control/hopper", f"--output={live.ONNX_FILE}")
    own, peer = (
        np.array([in_a_process(live.measure, name, side, scale)[0] for scale in SCALES])
        for side in ("own", "peer")
    )
    cells = {"Time": pair(own[:, 0]), "Its time": pair(peer[:, 0])}
    report(live.DOORS[name].label, cells | {"Both, MB": pair([own[-1, 1], peer[-1, 1]])})


def report(row: str, cells: dict[str, str]) -> None:
    print(row, cells, flush=True)
    tables.write_row("speed", row, cells)


if __name__ == "__main__":
    parts = chosen([*live.DOORS, *CASES])
    live.ONNX_FILE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            if part in CASES:
                measure_model(part, Path(scratch))
            else:
                measure_door(part)
