"""The export's signature, which maps recent closes and the held position to the next one."""

import numpy as np
import tensorflow as tf

from zoo.core.problem import Endpoint
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.trading.instances import WINDOW
from zoo.problems.trading.learning.network import TradingPolicy

_SPEC = rows.specs(close_count=((), tf.int32), closes=((None,), tf.float64), held=((), tf.int32))


def make_endpoint(policy: TradingPolicy) -> Endpoint:
    """Builds the signature from the last period's network, which has seen the most recent data."""

    @tf.function(input_signature=[_SPEC], autograph=False)
    def trade(request: Tensors) -> Tensors:
        count, held, given = request["close_count"], request["held"], tf.shape(request["closes"])[1]
        places = tf.clip_by_value(count, 0, given)[:, None] + tf.range(-WINDOW, 0)
        closes = tf.pad(request["closes"], [[0, 0], [0, 1]])
        windows = tf.gather(closes, tf.maximum(places, 0), batch_dims=1)
        checks = {
            "close_count must be from 1 to the number of closes": (count >= 1) & (count <= given),
            "closes must be above 0": tf.reduce_all((windows > 1e-30) & (windows < 1e30), axis=1),
            "held must be 0 or 1": (held == 0) | (held == 1),
        }
        status = rows.statuses(checks)
        is_ok = status == "ok"
        windows = tf.where(is_ok[:, None], windows, tf.ones_like(windows))
        wanted = policy.wants(windows, held, tf.fill(tf.shape(held), len(policy.periods) - 1))
        return {"status": status, "position": tf.where(is_ok, wanted, -1)}

    closes = 100 + np.sin(np.arange(2 * 30).reshape(2, 30))
    counts, held = np.array([[30, 12], [0, 1]], np.int32)
    return Endpoint(trade, _SPEC, {"close_count": counts, "closes": closes, "held": held})
