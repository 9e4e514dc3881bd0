"""Deciding on a price table through the export. This needs no TensorFlow."""

import numpy as np

from zoo.core.problem import Predict
from zoo.exporting.requests import predict_table
from zoo.problems.trading.instances import WINDOW, Prices, follow


def decide_by_export(predict: Predict, prices: Prices) -> np.ndarray:
    """Returns each day's decision. It queries both held positions, so that days can be batched."""

    def wanted(held: int) -> np.ndarray:
        counts, helds = (np.full(len(prices), n, np.int32) for n in (WINDOW, held))
        request = {"close_count": counts, "closes": prices.windows, "held": helds}
        return predict_table(predict, request)["position"]

    return follow(prices, [wanted(0), wanted(1)])
