"""Turns a neural network into a task graph with one task for each layer."""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from zoo.core.options import Waivers
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import outputs
from zoo.problems.offloading.graphs import TaskGraph
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.readers.assembly import Edge, Task, assemble
from zoo.problems.offloading.readers.models import halves, layer_times
from zoo.problems.offloading.readers.models.network import Layer, Network

SUFFIXES = (".keras", ".h5", ".onnx")


class Source(NamedTuple):
    """What a task graph keeps of the model that it was read from."""

    network: Network | None
    """It is large, so it is kept only if there is something to write."""
    times: layer_times.Times
    unused_flags: list[str]

    def write(self, answer: Json, options: Platform) -> Json:
        """Writes what `--profile` and `--split` ask for, and returns what the answer says of it."""
        written: Json = {}
        if self.network and options.profile is not None:
            layer_times.write(self.times, self.network, Path(options.profile))
            written["profile"] = str(options.profile)
        if self.network and options.split is not None:
            written["split"] = halves.write(self.network, answer["offloaded"], Path(options.split))
        return written


def is_model(content: Any) -> bool:
    # Whoever holds a model has imported its library, so this check need not.
    return isinstance(content, getattr(sys.modules.get("keras"), "Model", ())) or _is_onnx(content)


def read(model: Any, options: Platform) -> TaskGraph:
    """Reads a file, a Keras model or an ONNX `ModelProto`."""
    _check_outputs(options)
    network, waivers = _open(model), Waivers(options.ignore)
    require(network.whole.layers, "the model has no layers.")
    inputs = len(network.whole.inputs)
    require(
        options.input_bytes is None or inputs == 1,
        f"--input_bytes needs a model with one input, not {inputs}.",
    )
    times, unused_flags = layer_times.gather(network, options, waivers)
    graph = _task_graph(network, times, options.input_bytes)
    is_needed = options.split is not None or options.profile is not None
    source = Source(network if is_needed else None, times, unused_flags)
    return dataclasses.replace(graph, single_cut=True, ignored=tuple(waivers.used), model=source)


def summarize(answer: Json) -> list[str]:
    """Returns a line for each file that was written."""
    written = filter(None, answer.get("split", {}).values())
    paths = filter(None, [answer.get("profile"), *(half["path"] for half in written)])
    return [f"wrote {path}" for path in paths]


def _is_onnx(content: Any) -> bool:
    return isinstance(content, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def _open(model: Any) -> Network:
    is_file = isinstance(model, Path)
    require(not is_file or model.is_file(), "no such file.")
    if _is_onnx(model) or (is_file and model.suffix.lower() == ".onnx"):
        from zoo.problems.offloading.readers.models import onnx_model

        return onnx_model.read(model) if is_file else onnx_model.OnnxNetwork(model)
    from zoo.problems.offloading.readers.models import keras_model

    return keras_model.read(model) if is_file else keras_model.KerasNetwork(model)


def _check_outputs(options: Platform) -> None:
    """Refuses a `--split` or `--profile` that could not be written, before any slow work."""
    if options.split is not None:
        require(len(options.uplinks) == 1, "--split needs one plan. Give one uplink rate.")
        options.claim("split")
        halves.check_folder(Path(options.split))
    if options.profile is not None:
        options.claim("profile")
        path, given = Path(options.profile), Path(options.layer_times or "")
        is_table = outputs.format_named_by(path) == "a table"
        require(is_table, f"--profile={path} must name a table, such as times.csv.")
        require(
            path.resolve() != given.resolve(),
            f"--profile would overwrite {path}, which --layer_times reads. Choose another name.",
        )
        require(
            options.split is None or path.resolve().parent != Path(options.split).resolve(),
            f"--profile={path} is in the folder of --split, which must be empty. Put it elsewhere.",
        )
        outputs.check_writable(path)
        outputs.protect(path)


def _task_graph(network: Network, times: layer_times.Times, input_bytes: float | None) -> TaskGraph:
    whole = network.whole
    layers = [*(Layer(name, [], [name], 0.0) for name in whole.inputs), *whole.layers]
    used = set(whole.outputs).union(*(layer.inputs for layer in layers))
    results = {layer.name: used.intersection(layer.outputs) for layer in layers}
    maker = {tensor: layer.name for layer in layers for tensor in layer.outputs}

    def edges_to(child: str, tensors: list[str]) -> Iterator[Edge]:
        for parent in dict.fromkeys(maker[name] for name in tensors if name in maker):
            taken = results[parent].intersection(tensors)
            is_all = taken == results[parent]
            yield Edge(parent, child, bytes=None if is_all else network.bytes(taken))

    def task(layer: Layer) -> Task:
        is_input, size = layer.name in whole.inputs, network.bytes(results[layer.name])
        return Task(
            layer.name,
            f"layer '{layer.name}'",
            seconds=times["device"].get(layer.name, 0.0),
            server_seconds=times["server"].get(layer.name),
            output_bytes=input_bytes if is_input and input_bytes is not None else size,
            pinned="device" if is_input else None,
        )

    tasks = list(map(task, layers))
    edges = [edge for layer in layers for edge in edges_to(layer.name, layer.inputs)]
    # Only a task without children sends its result home. Any other layer that makes an output of
    # the model gets a child on the device to receive it.
    parents = {edge.parent for edge in edges}
    for edge in edges_to("", whole.outputs):
        if edge.parent in parents:
            name = f"{edge.parent}:output"
            tasks.append(Task(name, f"layer '{name}'", seconds=0.0, pinned="device"))
            edges.append(edge._replace(child=name))
    return assemble(tasks, edges, "The model")
