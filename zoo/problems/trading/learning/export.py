"""The export's endpoint, which maps recent closes and the held position to the next one."""

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.exporting import rows
from zoo.problems.trading.instances import WINDOW
from zoo.problems.trading.learning.network import TradingPolicy
from zoo.problems.trading.signature import TRADE


def make_endpoint(policy: TradingPolicy) -> Endpoint:
    """Builds the endpoint from the last period's network, which has seen the most recent data."""

    def trade(batch: rows.Batch) -> rows.Tensors:
        count, held, given = batch["close_count"], batch["held"], tf.shape(batch["closes"])[1]
        places = tf.clip_by_value(count, 0, given)[:, None] + tf.range(-WINDOW, 0)
        closes = tf.pad(batch["closes"], [[0, 0], [0, 1]])
        windows = tf.gather(closes, tf.maximum(places, 0), batch_dims=1)
        is_price = (windows > 1e-30) & (windows < 1e30)
        checks = {
            "close_count must be from 1 to the number of closes": (count >= 1) & (count <= given),
            "closes must be above 0": tf.reduce_all(is_price, axis=1),
        }
        windows = tf.where(is_price, windows, tf.ones_like(windows))
        last_period = tf.fill(tf.shape(held), len(policy.periods) - 1)
        return batch.reply({"position": policy.wants(windows, held, last_period)}, checks)

    closes = 100 + np.sin(np.arange(2 * 30).reshape(2, 30))
    example = TRADE.cast({"close_count": [30, 12], "closes": closes, "held": [0, 1]})
    return rows.all_at_once(TRADE, trade, example)
