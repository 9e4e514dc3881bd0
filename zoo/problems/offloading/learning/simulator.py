"""The batched simulator: one task is placed per step, in rank order, in float64."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DEVICE_WATTS
from zoo.problems.offloading.learning.tensors import Graphs

WINDOW = 6
"""The number of upcoming tasks that the observation describes."""
FEATURES = 2 * (9 + 2 * WINDOW)


class Clocks(NamedTuple):
    """The time at which each resource is next free, and the latency bound and energy so far."""

    device: Tensor
    uplink: Tensor
    server: Tensor
    downlink: Tensor
    bound: Tensor
    """A lower bound on the final latency. After the last task, it equals the latency."""
    energy: Tensor


class State(NamedTuple):
    position: Tensor
    """The position of the next task to place. It is the same in all rollouts of an instance."""
    clocks: Clocks
    may_run: Tensor
    """The time when each task's placed parents all have results on the device; `[B, R, N]`."""
    may_upload: Tensor
    """The time when each task's placed parents have all been uploaded or run; `[B, R, N]`."""
    offloaded: Tensor
    """The plan so far; `[B, R, N]`."""


class Observation(NamedTuple):
    position: Tensor
    features: Tensor
    """The immediate effects of keeping the task and of offloading it; `[B, R, FEATURES]`."""
    margin: Tensor
    """How strongly the earliest-finish-time (EFT) rule favours offloading."""


class _Outcomes(NamedTuple):
    """The results of both actions. Each tensor's last axis is (keep, offload)."""

    clocks: Clocks
    idle: Tensor
    sent: Tensor
    done: Tensor


class OffloadingSimulator(Simulator):
    """Action 0 keeps the task on the device and 1 offloads it. Both are always legal.

    The reward is minus the increase in a lower bound on the cost, in units of a typical task's
    time. Rewards therefore sum to a constant minus the cost, and idle time is charged to the step
    that causes it.
    """

    def horizon(self, instance: Graphs) -> Tensor:
        return tf.shape(instance.real)[1]

    def reset(self, instance: Graphs, keys: Tensor) -> State:
        zero = tf.zeros_like(keys, tf.float64)
        per_task = zero[..., None] + tf.zeros_like(instance.path_after)[:, None]
        clocks = Clocks(zero, zero, zero, zero, zero + instance.work_left[:, :1], zero)
        return State(tf.zeros_like(keys, tf.int32), clocks, per_task, per_task, per_task > 0)

    def observe(self, instance: Graphs, state: State) -> Observation:
        position = self._position(instance, state)
        clocks, idle, sent, done = self._outcomes(instance, state)
        share = instance.device_share[:, None, None]
        now = share * clocks.device + (1 - share) * clocks.uplink
        work_left = _at(instance.work_left, position + 1)[..., None]
        at_once = [
            idle,
            clocks.device - clocks.uplink,
            clocks.server - clocks.uplink,
            clocks.downlink - clocks.uplink,
            done - clocks.device,
            clocks.bound - state.clocks.bound[..., None],
            clocks.bound - clocks.device,
            clocks.bound - clocks.uplink,
            clocks.bound - now - work_left,
        ]

        # Measure how long each upcoming task would leave the device or the uplink waiting.
        coming = position + 1 + tf.range(WINDOW)
        inside = tf.minimum(coming, self.horizon(instance) - 1)
        exists = ((coming == inside) & _at(instance.real, inside))[:, None, None]
        is_child = _at(_at(instance.children, position)[:, 0], inside)[:, None, None]
        waits = []
        for ready, own, free in (
            (state.may_run, done, clocks.device),
            (state.may_upload, sent, clocks.uplink),
        ):
            ready = tf.gather(ready, inside, axis=2, batch_dims=1)[:, :, None]
            ready = tf.maximum(ready, tf.where(is_child, own[..., None], 0.0))
            waits.append(tf.where(exists, tf.nn.relu(ready - free[..., None]), 0.0))

        features = tf.concat([tf.stack(at_once, axis=-1), *waits], axis=-1)
        features = tf.concat(tf.unstack(features, 2, axis=2), axis=-1)
        return Observation(
            state.position,
            scaled(features, instance.unit[:, None, None]),
            scaled(self._margin(instance, done, clocks.energy), instance.unit[:, None]),
        )

    def step(
        self, instance: Graphs, state: State, action: Tensor, keys: Tensor = None
    ) -> tuple[State, Transition]:
        position = self._position(instance, state)
        valid = _at(instance.real, position) & (state.position == position)
        offload = valid & (action == 1)
        clocks, _, sent, done = tf.nest.map_structure(
            lambda both: tf.where(offload, both[..., 1], both[..., 0]),
            self._outcomes(instance, state),
        )
        clocks = tf.nest.map_structure(
            lambda new, old: tf.where(valid, new, old), clocks, state.clocks
        )
        children = tf.cast(_at(instance.children, position), tf.float64)
        here = tf.range(self.horizon(instance)) == position[..., None]
        following = State(
            state.position + 1,
            clocks,
            tf.maximum(state.may_run, children * done[..., None]),
            tf.maximum(state.may_upload, children * sent[..., None]),
            state.offloaded | (here & offload[..., None]),
        )

        least_energy = tf.where(valid, tf.reduce_min(_at(instance.joules, position), axis=-1), 0.0)
        rise = _blend(
            instance.energy_weight[:, None],
            clocks.bound - state.clocks.bound,
            clocks.energy - state.clocks.energy - least_energy,
        )
        tasks = tf.math.count_nonzero(instance.real, axis=1, keepdims=True, dtype=tf.int32)
        return following, Transition(
            executed=tf.cast(offload, tf.int32),
            reward=tf.cast(-rise / instance.unit[:, None], tf.float32),
            valid=valid,
            terminated=following.position == tasks,
            truncated=tf.zeros_like(valid),
        )

    def cost(self, instance: Graphs, state: State) -> Tensor:
        """Returns the cost of finished plans, in seconds; `[B, R]`."""
        return _blend(instance.energy_weight[:, None], state.clocks.bound, state.clocks.energy)

    def earliest_finish(self, instance: Graphs, state: State) -> Tensor:
        """Returns the action that the earliest-finish-time (EFT) rule would take."""
        outcomes = self._outcomes(instance, state)
        return tf.cast(self._margin(instance, outcomes.done, outcomes.clocks.energy) >= 0, tf.int32)

    def _margin(self, instance: Graphs, done: Tensor, energy: Tensor) -> Tensor:
        both = _blend(instance.energy_weight[:, None, None], done, energy)
        return both[..., 0] - both[..., 1]

    def _position(self, instance: Graphs, state: State) -> Tensor:
        return tf.minimum(state.position[:, :1], self.horizon(instance) - 1)

    def _outcomes(self, instance: Graphs, state: State) -> _Outcomes:
        position, clocks = self._position(instance, state), state.clocks
        local, upload, server, download = tf.unstack(_at(instance.seconds, position), axis=-1)
        may_run, may_upload = (
            tf.gather(ready, position[:, 0], axis=2, batch_dims=1)
            for ready in (state.may_run, state.may_upload)
        )
        run_start = tf.maximum(clocks.device, may_run)
        ran = run_start + local
        upload_start = tf.maximum(clocks.uplink, may_upload)
        uploaded = upload_start + upload
        served = tf.maximum(clocks.server, uploaded) + server
        queue = tf.where(instance.strict[:, None], clocks.downlink, 0.0)
        downloaded = tf.maximum(queue, served) + download

        def both(kept: Tensor, offloaded: Tensor) -> Tensor:
            return tf.stack([kept, offloaded], axis=-1)

        sent, done = both(ran, uploaded), both(ran, downloaded)
        device = both(ran, clocks.device)
        held = tf.where(_at(instance.holds_uplink, position), uploaded, clocks.uplink)
        uplink = both(clocks.uplink, held)
        share = instance.device_share[:, None, None]
        work_left = _at(instance.work_left, position + 1)[..., None]
        by_load = share * device + (1 - share) * uplink + work_left
        by_path = tf.maximum(done, sent + _at(instance.path_after, position)[..., None])
        after = Clocks(
            device,
            uplink,
            both(clocks.server, served),
            both(clocks.downlink, downloaded),
            tf.maximum(clocks.bound[..., None], tf.maximum(by_load, by_path)),
            clocks.energy[..., None] + _at(instance.joules, position),
        )
        idle = both(run_start - clocks.device, upload_start - clocks.uplink)
        return _Outcomes(after, idle, sent, done)


def scaled(seconds: Tensor, unit: Tensor) -> Tensor:
    """Scales times to float32 features: linear up to about `unit`, logarithmic far beyond it."""
    ratio = tf.cast(seconds / unit, tf.float32)
    return 2 * tf.sign(ratio) * tf.math.log(1 + tf.minimum(tf.abs(ratio), 1e4))


def _blend(energy_weight: Tensor, latency: Tensor, energy: Tensor) -> Tensor:
    return (1 - energy_weight) * latency + energy_weight / DEVICE_WATTS * energy


def _at(per_task: Tensor, positions: Tensor) -> Tensor:
    return tf.gather(per_task, positions, batch_dims=1)
