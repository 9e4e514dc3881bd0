"""A price table through the export. This needs no TensorFlow."""

import numpy as np

from zoo.core.problem import Predict
from zoo.errors import require
from zoo.problems.trading.instances import WINDOW, Prices, follow
from zoo.serving.deployment import MAX_BATCH_ROWS


def decide_by_export(predict: Predict, prices: Prices) -> np.ndarray:
    """Asks about each day for both positions, so that whole batches of days can go at once."""

    def wanted(windows: np.ndarray, held: int) -> np.ndarray:
        counts, helds = (np.full(len(windows), n, np.int32) for n in (WINDOW, held))
        reply = predict({"close_count": counts, "closes": windows.copy(), "held": helds})
        for status in set(reply["status"]):
            require(status == "ok", f"The export refuses it: {status}.")
        return reply["position"]

    parts = np.split(prices.windows, range(MAX_BATCH_ROWS, len(prices), MAX_BATCH_ROWS))
    return follow(prices, [np.concatenate([wanted(x, held) for x in parts]) for held in (0, 1)])
