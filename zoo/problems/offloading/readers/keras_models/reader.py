"""Turns a Keras model into a task graph with one task for each layer."""

import contextlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from zoo.errors import UserError, first_few, require, warn_once
from zoo.problems.offloading.graphs import MAX_TASKS, TaskGraph
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.readers.assembly import Edge, Task, assemble
from zoo.problems.offloading.readers.keras_models import layer_costs, layer_graph, layer_times
from zoo.problems.offloading.readers.keras_models.layer_graph import Call

_USUAL_GFLOPS = 10.0


def load(path: Path) -> keras.Model:
    """Loads a `.keras` file in safe mode, which runs no code that the file holds."""
    require(path.is_file(), "no such file.")
    require(zipfile.is_zipfile(path), "this is not a Keras 3 file. Save it with model.save().")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises errors of many kinds for a damaged file.
        damage = KeyError, AttributeError, TypeError, json.JSONDecodeError, zipfile.BadZipFile
        with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive:
            _refuse_own_code(json.loads(archive.read("config.json")))
        raise UserError(f"Keras cannot load it: {str(error).strip()[:300]}") from None


def read_model(model: keras.Model, platform: Platform) -> TaskGraph:
    graph = layer_graph.trace(model)
    require(len(graph.calls) <= MAX_TASKS, f"the model is over the limit of {MAX_TASKS:,} layers.")
    made_by = {id(tensor): call for call in graph.calls for tensor in call.outputs}
    sizes = {id(tensor): _bytes(call, tensor) for call in graph.calls for tensor in call.outputs}
    inputs = [call for call in graph.calls if call.layer is None]
    if platform.input_bytes is not None:
        require(len(inputs) == 1, f"--input_bytes needs a model with one input, not {len(inputs)}.")
        sizes[id(inputs[0].outputs[0])] = platform.input_bytes

    def edges_to(name: str, tensors: list[Any]) -> Iterator[Edge]:
        parents = {made_by[id(tensor)].name: made_by[id(tensor)] for tensor in tensors}
        for parent in parents.values():
            used = set(map(id, parent.outputs)).intersection(map(id, tensors))
            is_all = len(used) == len(parent.outputs)
            yield Edge(parent.name, name, bytes=None if is_all else sum(sizes[key] for key in used))

    times = _times(graph.calls, platform)
    tasks = [
        Task(
            call.name,
            f"layer '{call.name}'",
            seconds=times[call.name][0],
            server_seconds=times[call.name][1],
            output_bytes=sum(sizes[id(tensor)] for tensor in call.outputs),
            pinned="device" if call.layer is None else None,
        )
        for call in graph.calls
    ]
    edges = [edge for call in graph.calls for edge in edges_to(call.name, call.inputs)]
    # Only a task without children sends its result home, and then all of it. Any other layer that
    # makes an output of the model gets a child on the device to receive it.
    outputs, parents = keras.tree.flatten(graph.outputs), {edge.parent for edge in edges}
    for edge in edges_to("", outputs):
        if edge.parent in parents or edge.bytes is not None:
            name = f"{edge.parent}:output"
            tasks.append(Task(name, f"layer '{name}'", seconds=0.0, pinned="device"))
            edges.append(edge._replace(child=name))
    result = assemble(tasks, edges, model.name)
    assert isinstance(result, TaskGraph)
    return result


def _times(calls: list[Call], platform: Platform) -> dict[str, tuple[float, float | None]]:
    """Returns each layer's seconds on the device, and on the server if they are known."""
    times: dict[str, tuple[float, float | None]] = {
        x.name: (0, 0) for x in calls if x.layer is None
    }
    if platform.layer_times is not None:
        names = [call.name for call in calls]
        times |= layer_times.read(Path(platform.layer_times), names, platform.encoding)
    estimated = [call for call in calls if call.name not in times]
    for call in estimated:
        if (count := layer_costs.operations(call)) is None:
            raise UserError(
                f"the cost of layer '{call.name}' ({type(call.layer).__name__}) cannot be worked "
                "out. Measure its time, and give it in a table with --layer_times."
            )
        on_server = count / 1e9 / platform.server_gflops if platform.server_gflops else None
        times[call.name] = count / 1e9 / (platform.device_gflops or _USUAL_GFLOPS), on_server
    if estimated and platform.layer_times is not None:
        warn_once(
            f"{platform.layer_times} has no time for {len(estimated)} of the layers, so theirs are "
            f"estimated: {first_few([call.name for call in estimated], 5)}."
        )
    if estimated and platform.device_gflops is None:
        warn_once(
            f"Layer times are estimated for a device of {_USUAL_GFLOPS:g} GFLOPS. State yours with "
            "--device_gflops and --server_gflops, or give measured times with --layer_times."
        )
    if not estimated and (platform.device_gflops or platform.server_gflops):
        warn_once("--device_gflops and --server_gflops are not used, since every layer is timed.")
    return times


def _bytes(call: Call, tensor: keras.KerasTensor) -> float:
    require(
        None not in tensor.shape[1:],
        f"the shape of layer '{call.name}' is {tensor.shape}, so its bytes cannot be worked out. "
        "Build the model with a fixed input shape, in which only the batch size is None.",
    )
    require(
        tensor.dtype != "string",
        f"layer '{call.name}' gives strings, so its bytes cannot be worked out. Plan the part of "
        "the model that takes numbers.",
    )
    return float(layer_costs.elements(tensor) * tf.as_dtype(tensor.dtype).size)


def _refuse_own_code(config: Any) -> None:
    """Names the first layer in a stored configuration that needs code from outside Keras."""
    for layer in config.get("config", {}).get("layers", []):
        _refuse_own_code(layer)
        kind, name = layer["class_name"], layer["config"].get("name")
        if kind == "Lambda" or not str(layer.get("module")).startswith("keras"):
            raise UserError(
                f"layer '{name}' ({kind}) needs code from outside Keras, and the file is loaded in "
                "safe mode. If you trust the file, load the model in Python and pass it to solve."
            )
