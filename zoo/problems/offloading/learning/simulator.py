"""The batched simulator: one task is placed per step, in rank order, in float64."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Nest, Tensor
from zoo.problems.offloading.instances import DEVICE_WATTS
from zoo.problems.offloading.learning import transfers
from zoo.problems.offloading.learning.state import Clocks, Results, State
from zoo.problems.offloading.learning.tensors import Graphs, at, scaled

WINDOW = 6
"""The number of upcoming tasks that the observation describes."""
FEATURES = 2 * (9 + 2 * WINDOW)


class Observation(NamedTuple):
    position: Tensor
    features: Tensor
    """The immediate effects of keeping the task and of offloading it; `[B, R, FEATURES]`."""
    margin: Tensor
    """How strongly a rule favours offloading: earliest finish time (EFT) under the papers' rules,
    and an estimated minimum cut under the dataflow rules."""
    flows: Nest = ()
    """Under the dataflow rules, the `FlowObservation`."""


class _Outcomes(NamedTuple):
    """The results of both actions. Each tensor's last axis is (keep, offload)."""

    clocks: Clocks
    idle: Tensor
    sent: Tensor
    done: Tensor
    arrivals: Nest


class OffloadingSimulator(Simulator):
    """Action 0 keeps the task on the device and 1 offloads it. A pinned task ignores its action.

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
        state = State(tf.zeros_like(keys, tf.int32), clocks, per_task, per_task, per_task > 0)
        if not instance.flows:
            return state
        # Nothing reaches the server in less than half a round trip.
        clocks = clocks._replace(server=zero + instance.flows.delay[:, None])
        return state._replace(clocks=clocks, results=Results(per_task, per_task > 0))

    def observe(self, instance: Graphs, state: State) -> Observation:
        position = self._position(instance, state)
        clocks, idle, sent, done, arrivals = self._outcomes(instance, state)
        share = instance.device_share[:, None, None]
        now = share * clocks.device + (1 - share) * clocks.uplink
        work_left = at(instance.work_left, position + 1)[..., None]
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
        exists = ((coming == inside) & at(instance.real, inside))[:, None, None]
        is_child = at(at(instance.children, position)[:, 0], inside)[:, None, None]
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
        features = scaled(features, instance.unit[:, None, None])
        margin = scaled(self._margin(instance, done, clocks.energy), instance.unit[:, None])
        if not instance.flows:
            return Observation(state.position, features, margin)
        flows, by_cut = transfers.observe(instance, position, state, arrivals, done)
        margin = tf.where(instance.flows.active[:, None], by_cut, margin)
        return Observation(state.position, features, margin, flows)

    def step(
        self, instance: Graphs, state: State, action: Tensor, keys: Tensor = None
    ) -> tuple[State, Transition]:
        position = self._position(instance, state)
        valid = at(instance.real, position) & (state.position == position)
        offload, outcomes = action == 1, self._outcomes(instance, state)
        if instance.flows:
            barred = at(instance.flows.barred, position)
            offload = barred[..., 0] | (offload & ~barred[..., 1])
        offload &= valid
        clocks, sent, done = tf.nest.map_structure(
            lambda both: tf.where(offload, both[..., 1], both[..., 0]),
            (outcomes.clocks, outcomes.sent, outcomes.done),
        )
        clocks = tf.nest.map_structure(
            lambda new, old: tf.where(valid, new, old), clocks, state.clocks
        )
        children = tf.cast(at(instance.children, position), tf.float64)
        here = tf.range(self.horizon(instance)) == position[..., None]
        results = state.results
        if instance.flows:
            # Under the dataflow rules a child waits for transfers, and not for these two times.
            children = tf.where(
                instance.flows.active[:, None, None], tf.zeros_like(children), children
            )
            end = tf.where(offload, clocks.server, clocks.device)
            shared = outcomes.arrivals.shared
            results = Results(
                tf.where(here, end[..., None], results.finish),
                results.crossed | tf.where(offload[..., None], shared[:, :, 1], shared[:, :, 0]),
            )
        following = State(
            state.position + 1,
            clocks,
            tf.maximum(state.may_run, children * done[..., None]),
            tf.maximum(state.may_upload, children * sent[..., None]),
            state.offloaded | (here & offload[..., None]),
            results,
        )

        least_energy = tf.where(valid, tf.reduce_min(at(instance.joules, position), axis=-1), 0.0)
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
        local, upload, server, download = tf.unstack(at(instance.seconds, position), axis=-1)
        may_run, may_upload = (
            tf.gather(ready, position[:, 0], axis=2, batch_dims=1)
            for ready in (state.may_run, state.may_upload)
        )
        upload_start = tf.maximum(clocks.uplink, may_upload)
        uploaded = on_server = upload_start + upload
        joules, fetched, arrivals = at(instance.joules, position), clocks.downlink, None
        if instance.flows:
            links = _both(clocks.downlink, uploaded)
            arrivals = transfers.fetch(instance, position, state, links)
            fetched, uploaded = tf.unstack(arrivals.link, axis=-1)
            on_device, from_parents = tf.unstack(arrivals.time, axis=-1)
            may_run = tf.maximum(may_run, on_device)
            on_server = tf.where(instance.flows.active[:, None], from_parents, on_server)
            joules += arrivals.joules
        run_start = tf.maximum(clocks.device, may_run)
        ran = run_start + local
        served = tf.maximum(clocks.server, on_server) + server
        queue = tf.where(instance.strict[:, None], clocks.downlink, 0.0)
        downloaded = returned = tf.maximum(queue, served) + download
        if instance.flows:
            # Only a result that has some bytes waits for the downlink.
            skips = instance.flows.active[:, None] & (download == 0)
            is_last, delay = at(instance.flows.is_last, position), instance.flows.delay[:, None]
            returned = tf.where(skips, served, downloaded) + tf.where(is_last, delay, 0.0)
            downloaded = tf.where(skips, clocks.downlink, downloaded)

        sent, done = _both(ran, uploaded), _both(ran, returned)
        device = _both(ran, clocks.device)
        held = tf.where(at(instance.holds_uplink, position), uploaded, clocks.uplink)
        uplink = _both(clocks.uplink, held)
        share = instance.device_share[:, None, None]
        work_left = at(instance.work_left, position + 1)[..., None]
        by_load = share * device + (1 - share) * uplink + work_left
        by_path = tf.maximum(done, sent + at(instance.path_after, position)[..., None])
        if instance.flows:
            by_tail = _both(ran, served) + at(instance.flows.tail, position)
            by_path = tf.where(
                instance.flows.active[:, None, None], tf.maximum(done, by_tail), by_path
            )
        after = Clocks(
            device,
            uplink,
            _both(clocks.server, served),
            _both(fetched, downloaded),
            tf.maximum(clocks.bound[..., None], tf.maximum(by_load, by_path)),
            clocks.energy[..., None] + joules,
        )
        idle = _both(run_start - clocks.device, upload_start - clocks.uplink)
        return _Outcomes(after, idle, sent, done, arrivals)


def _both(kept: Tensor, offloaded: Tensor) -> Tensor:
    return tf.stack([kept, offloaded], axis=-1)


def _blend(energy_weight: Tensor, latency: Tensor, energy: Tensor) -> Tensor:
    return (1 - energy_weight) * latency + energy_weight / DEVICE_WATTS * energy
