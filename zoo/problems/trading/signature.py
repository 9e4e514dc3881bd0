"""The export's signature, and a client that decides on a price table through it."""

import numpy as np

from zoo.core.methods import Predict
from zoo.exporting.requests import predict_table
from zoo.exporting.schema import Input, Output, Signature
from zoo.problems.trading.instances import WINDOW, Prices, follow

TRADE = Signature(
    inputs={
        "close_count": Input(np.int32),
        # Only the last `WINDOW` closes count, so the export selects and checks those itself.
        "closes": Input(np.float64, (None,)),
        "held": Input(np.int32, within=(0, 1), rule="0 or 1"),
    },
    outputs={"position": Output(np.int32, blank=-1)},
)


def decide_by_export(predict: Predict, prices: Prices) -> np.ndarray:
    """Returns each day's decision. It queries both held positions, so that days can be batched."""

    def wanted(held: int) -> np.ndarray:
        days = len(prices)
        request = {"close_count": [WINDOW] * days, "closes": prices.windows, "held": [held] * days}
        return predict_table(predict, TRADE.cast(request))["position"]

    return follow(prices, [wanted(0), wanted(1)])
