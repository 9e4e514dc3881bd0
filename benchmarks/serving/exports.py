"""A folder with an export of every model, which is kept between the serving benchmarks."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

import zoo
from benchmarks.data import chosen
from zoo.core import registry
from zoo.core.types import Arrays
from zoo.exporting import layout
from zoo.exporting.servable import warmup_requests

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "runs" / "benchmarks" / "exports"


def export_missing(names: Sequence[str] = ()) -> list[str]:
    """Exports the named models, or else all, unless they are in `FOLDER`. Returns their names."""
    stored = ROOT / "testdata" / "runs"
    models = {name.replace("/", "_"): name for name in registry.shipped_models()}
    models |= {"trading": stored / "trading", "uplift": stored / "format_2" / "uplift_stacked"}
    names = chosen(sorted(models), list(names))
    for name in names:
        # With a map built in, path finding has one more signature.
        site = [ROOT / "testdata" / "pathfinding" / "shift.json"] * (name == "pathfinding")
        if not layout.versions(FOLDER / name):
            zoo.export(models[name], FOLDER / name, input=site)
    return names


def examples(name: str) -> dict[str, Arrays]:
    """Returns the first row of each signature's warm-up request."""
    return {
        request.model_spec.signature_name: {
            key: tf.make_ndarray(tensor)[:1] for key, tensor in request.inputs.items()
        }
        for request in warmup_requests(FOLDER / name / "1")
        if request.model_spec.signature_name != layout.RECORD_SIGNATURE
    }
