"""Noticing a model's training rows in another table, even if it was sorted or filtered.

A model stores the smallest hashes of its training rows: an even sample that holds no row's content.
"""

import numpy as np

from zoo.core.types import Json
from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.readers.columns import Encoded

WARNING = (
    "Many of these customers seem to be ones that a model was trained on, in another order or "
    "split, so they would overstate its gains. Judge on new ones, or on the training table as it "
    "was."
)

_SAMPLE = 1024
# Customers who return for a new experiment match by chance, so a few matches mean nothing.
_SUSPICIOUS_SHARE, _FEWEST_COMPARED = 0.4, 10


def row_hashes(encoded: Encoded, trial: Trial) -> np.ndarray:
    from zoo.problems.uplift.learning import features  # The hash is the export's own.

    numbers = np.column_stack([encoded.numbers, trial.arm, trial.outcome]).astype(np.float32)
    whole = Encoded(numbers, encoded.codes)
    parts = (whole.take(slice(start, start + 100_000)) for start in range(0, len(trial), 100_000))
    return np.concatenate([features.hashes(part) for part in parts])


def sketch(trained: np.ndarray, held_out: np.ndarray) -> Json:
    """`chance` is how often a row that was not trained on equals one that was."""
    distinct = np.unique(trained)
    chance = float(np.isin(held_out[:100_000], distinct).mean())
    return {"hashes": [f"{value:016x}" for value in distinct[:_SAMPLE].tolist()], "chance": chance}


def is_likely(stored: Json, hashes: np.ndarray) -> bool:
    sample = np.array([int(value, 16) for value in stored["hashes"]], np.uint64)
    comparable = hashes[hashes <= sample[-1]]
    if len(comparable) < _FEWEST_COMPARED:
        return False
    return bool(np.isin(comparable, sample).mean() > stored["chance"] + _SUSPICIOUS_SHARE)
