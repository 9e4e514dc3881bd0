"""An update that notes each worker's weights after every step."""

import hashlib
from pathlib import Path

import gin

from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.training.workers import place_in_cluster


@gin.register
def witnessed(learner, optimizer, folder):
    descent = MinibatchUpdate(learner, optimizer)

    def update(draw):
        metrics = descent(draw)
        weights = b"".join(weight.numpy().tobytes() for weight in learner.weights)
        name = (
            f"{place_in_cluster()[1]}-of-{learner.strategy.num_replicas_in_sync}-{draw.stream[-1]}"
        )
        Path(folder, name).write_text(hashlib.sha256(weights).hexdigest())
        return metrics

    return update
