"""The actor-critic's three baselines on ten_uniform: gradient variance, and what each run reaches.

python -m benchmarks.balancing.baselines
"""

import numpy as np
import tensorflow as tf

from benchmarks.balancing.public import trained
from benchmarks.balancing.results import show
from benchmarks.data import offer_help
from zoo import Model
from zoo.algorithms import returns
from zoo.algorithms.baselines import Baseline, MultiValue, leave_one_out
from zoo.algorithms.sources import FixedRollouts
from zoo.core.learning import Draw, Setup
from zoo.problems.balancing.learning.data import BalancingData

FLAGS = {"setting": "ten_uniform", "rules": "published"}
RUNS = {
    "critic": ("Stage.source=@Rollouts", "ActorCritic.baseline=None"),
    "multi-value": (),
    "same-sequence": ("Stage.source=@Rollouts", "ActorCritic.baseline=@leave_one_out"),
}
SETTLING, MEASURED = 20, 20


def gradient_variances(model: Model) -> dict[str, float]:
    """Of the actor's gradient at these weights, with every baseline on the same batches."""
    policy = model.network
    data = BalancingData(Setup(options=FLAGS), validation_traces=1).with_exact_sizes()
    source = FixedRollouts(policy, data, 10, 4)
    collect = tf.function(source.collect, jit_compile=True, autograph=False)
    baselines: dict[str, Baseline] = {
        "critic": lambda _, advantage: advantage,
        "multi-value": MultiValue(),
        "same-sequence": leave_one_out,
    }

    @tf.function(autograph=False)
    def gradients(batch: object) -> dict[str, tf.Tensor]:
        reward = batch.reward - tf.reduce_mean(batch.reward)
        ends = batch.terminated, batch.truncated
        advantage = returns.generalized_advantages(
            reward, batch.value, batch.next_value, *ends, 0.985, 1.0
        )
        with tf.GradientTape(persistent=True) as tape:
            log_prob = batch.scored_by(policy).log_prob
            losses = {
                n: tf.reduce_mean(log_prob * f(batch, advantage)) for n, f in baselines.items()
            }
        found = {
            name: tape.gradient(x, policy.actor.trainable_variables) for name, x in losses.items()
        }
        return {
            name: tf.concat([tf.reshape(g, [-1]) for g in each], 0) for name, each in found.items()
        }

    draws = (Draw((1, 0, step), rows=range(10)) for step in range(SETTLING + MEASURED))
    seen = [gradients(collect(source.fetch(draw))) for draw in draws][SETTLING:]
    return {name: float(np.var([each[name] for each in seen], axis=0).sum()) for name in baselines}


def main() -> None:
    models = {name: trained(name, "actor_critic", *each, **FLAGS) for name, each in RUNS.items()}
    for name, model in models.items():
        show(name, model, "ten_uniform")
    variances = gradient_variances(models["critic"])
    print({name: f"{each / variances['critic']:.3f}" for name, each in variances.items()})


if __name__ == "__main__":
    offer_help()
    main()
