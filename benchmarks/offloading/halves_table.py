"""The manual's table for `halves.py`. It is apart, so that writing it needs no ONNX packages."""

from typing import NamedTuple

from benchmarks.tables import write_row

MODELS = {"mobilenet": "MobileNetV2", "transformer": "Transformer"}
FORMATS = {"keras": "Keras", "onnx": "ONNX"}


class Measured(NamedTuple):
    """Times are in seconds, and the error is a share of the largest output."""

    sum_of_layers: float
    whole_model: float
    profiling: float
    error: float


def write_table(model: str, suffix: str, found: Measured) -> None:
    cells = {
        "Sum of the profile": f"{1000 * found.sum_of_layers:.1f} ms",
        "Whole model, timed separately": f"{1000 * found.whole_model:.1f} ms",
        "CPU time of `--profile`": f"{found.profiling:.0f} s",
        "Error of the halves": f"{found.error:.0e}".replace("e-0", "e-"),
    }
    write_row("offloading-models", f"{MODELS[model]}, {FORMATS[suffix]}", cells)
