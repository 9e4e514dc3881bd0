"""Takes MobileNetV2 and a small vision transformer from their files to two running halves.

python -m benchmarks.offloading.halves [--models=mobilenet] [--formats=onnx]

The Keras server halves run behind `zoo serve` on 127.0.0.1. The weights are random.
"""

import argparse
import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from tf2onnx import convert

import zoo
from benchmarks.offloading.halves_table import Measured, write_table
from zoo.core.types import Arrays, Json
from zoo.exporting import portable

LINK = {"uplink_mbps": 20, "downlink_mbps": 80, "input_bytes": 150_528, "method": "exact"}
FRAME = (224, 224, 3)


def mobilenet() -> keras.Model:
    # With random weights, a softmax would give every class the same score.
    network = keras.applications.MobileNetV2
    return network(
        input_tensor=keras.Input(FRAME, name="frame"), weights=None, classifier_activation=None
    )


def transformer() -> keras.Model:
    frame = keras.Input(FRAME, name="frame")
    x = layers.Reshape((196, 64))(layers.Conv2D(64, 16, strides=16)(frame))
    for _ in range(8):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 32)(normal, normal)
        x = x + layers.Dense(64)(layers.Dense(1024, "silu")(layers.LayerNormalization()(x)))
    return keras.Model(frame, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def open_half(path: Path) -> Callable[[Arrays], Arrays]:
    if path.suffix == ".tflite":
        run = Interpreter(str(path)).get_signature_runner()
        return lambda request: run(**request)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda request: dict(zip(names, session.run(names, request), strict=True))


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Callable[[Arrays], Arrays]]:
    flags = [f"--model={folder}", "--host=127.0.0.1", "--rest_api_port=0", "--port=0"]
    command = [sys.executable, "-m", "zoo", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"REST at (\S+),", x) for x in process.stderr)))
            url = f"{address[1]}/v1/models/{folder.name}:predict"

            def predict(request: Arrays) -> Arrays:
                body = json.dumps({"inputs": {name: x.tolist() for name, x in request.items()}})
                with urllib.request.urlopen(url, body.encode()) as reply:
                    return {"scores": np.array(json.load(reply)["outputs"])}

            yield predict
        finally:
            process.terminate()


def describe(plan: Json) -> str:
    sent = sum(each["bytes"] for each in plan["transfers"] if each["link"] == "uplink")
    return (
        f"{len(plan['offloaded'])} of {len(plan['order'])} layers offloaded, {sent:,.0f} bytes up, "
        f"{1000 * plan['latency']:.1f} ms, {plan['frame_rate']:.1f} frames a second"
    )


def report(model: keras.Model, path: Path) -> Measured:
    planner, request = zoo.load("offloading"), {"frame": np.random.rand(1, *FRAME).astype("f")}
    specs = [tf.TensorSpec((1, *FRAME), name="frame")]
    function, whole = tf.function(model, input_signature=specs), path
    if path.suffix == ".onnx":
        convert.from_function(function, specs, opset=17, output_path=str(path))
    else:
        model.save(path)
        (whole := path.with_suffix(".tflite")).write_bytes(portable.to_litert(function))

    started = time.process_time()
    planner.solve(path, method="min_cut", profile=(table := Path(f"{path}.csv")))
    spent, run = time.process_time() - started, open_half(whole)
    with table.open(encoding="utf-8") as file:
        total = sum(float(row["seconds"]) for row in csv.DictReader(file))
    real = timeit.repeat(lambda: run(request), number=1, repeat=50)
    print(
        f"{path.name}: --profile took {spent:.0f} CPU s. The layers total {1000 * total:.2f} ms."
        f" The model takes {1000 * min(real):.2f} ms, and {1000 * np.median(real):.2f} ms at "
        "the median."
    )

    plan = planner.solve(path, device_gflops=10, server_gflops=500, split=f"{path}.d", **LINK)
    device, server = (Path(half["path"]) for half in plan["split"].values())
    sent = open_half(device)(request)
    if server.is_dir():
        with serving(server) as predict:
            (scores,) = predict(sent).values()
    else:
        (scores,) = open_half(server)(sent).values()
    own = np.array(model(request["frame"]))
    error = np.abs(scores - own).max() / np.abs(own).max()
    print(f"  {describe(plan)}. The halves are off by {error:.1e} of the largest output.")
    return Measured(total, min(real), spent, error)


def frame_rates(path: Path) -> None:
    print(f"{path.name} at 20 Mbps, with a server of 500 GFLOPS")
    for speed, delay in [(5, 0), (8, 0), (8, 30), (10, 30)]:
        for rate in (None, 30):
            try:
                flags = {"device_gflops": speed, "server_gflops": 500, "frame_rate": rate}
                result = describe(zoo.load("offloading").solve(path, rtt_ms=delay, **flags, **LINK))
            except zoo.UserError as error:
                result = str(error)
            print(f"  --device_gflops={speed} --rtt_ms={delay} --frame_rate={rate}: {result}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="mobilenet,transformer")
    parser.add_argument("--formats", default="keras,onnx")
    flags = parser.parse_args()
    is_default = flags == parser.parse_args([])
    os.environ["OMP_NUM_THREADS"] = "1"  # `--profile` gives ONNX Runtime this many threads.
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name in flags.models.split(","):
            model = {"mobilenet": mobilenet, "transformer": transformer}[name]()
            paths = [Path(folder, f"{name}.{suffix}") for suffix in flags.formats.split(",")]
            for path in paths:
                found = report(model, path)
                if is_default:
                    write_table(name, path.suffix.removeprefix("."), found)
            if name == "mobilenet":
                frame_rates(paths[0])


if __name__ == "__main__":
    main()
