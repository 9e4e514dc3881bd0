"""The batched simulator, in which each step places one ready task on one side.

A step looks only at the edges of a few candidates, so its work does not grow with the other edges.
"""

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, SERVER, UPLINK, WATTS
from zoo.problems.offloading.learning import observations
from zoo.problems.offloading.learning.edge_lists import edges_of, flat
from zoo.problems.offloading.learning.state import CANDIDATES, Options, Outcomes, State
from zoo.problems.offloading.learning.tensors import Graphs, Sides, at, blend

_ON_SERVER = (False, True)


class OffloadingSimulator(Simulator):
    """Action 2k keeps candidate k on the device, and action 2k + 1 offloads it.

    The candidates are the ready tasks that come first in rank order. Spare places show the tasks
    that come next, which cannot be chosen. With round trips, only the first candidate can.

    The reward is minus the increase in a lower bound on the cost, in units of a typical task's
    time. Rewards therefore sum to a constant minus the cost, and idle time is charged to the step
    that causes it.
    """

    reorders = True
    """False if the expert must keep to rank order, because the policy can do nothing else."""

    def horizon(self, instance: Graphs) -> Tensor:
        return tf.shape(instance.real)[1]

    def reset(self, instance: Graphs, keys: Tensor) -> State:
        only_entry = tf.zeros_like(keys[0], tf.int32)

        def each(per_graph: Tensor) -> Tensor:
            return tf.gather(tf.expand_dims(per_graph, 1), only_entry, axis=1)

        zero = tf.zeros_like(instance.seconds)
        parents = instance.incoming.starts[:, 1:] - instance.incoming.starts[:, :-1]
        left = tf.reduce_sum(instance.work, axis=1)
        state = State(
            placed=tf.zeros_like(keys, tf.int32),
            # Nothing reaches the server in less than half a round trip.
            clocks=each(instance.delay[:, None] * tf.one_hot(SERVER, 4, dtype=tf.float64)),
            bound=each(left[:, -1]),
            energy=tf.zeros_like(keys, tf.float64),
            left=each(left),
            waiting=each(tf.where(instance.real, parents, 1)),
            offloaded=each(tf.zeros_like(instance.real)),
            available=each(zero[..., :3]),
            owed=each(tf.stack([zero[..., :2]] * 2, axis=2)),
            inbox=each(zero),
        )
        return state._replace(options=look_ahead(instance, state))

    def observe(self, instance: Graphs, state: State) -> observations.Observation:
        edges = edges_of(instance.outgoing, state.options.task, state)
        share = 1 / tf.cast(tf.maximum(edges.read(state.waiting), 1), tf.float64)[:, None]
        _, pulls = tf.split(edges.read(state.inbox), 2, axis=1)
        children = edges.total(tf.concat([pulls, share, tf.floor(share)], axis=1))
        return observations.observe(instance, state, children)

    def step(
        self, instance: Graphs, state: State, action: Tensor, keys: Tensor = None
    ) -> tuple[State, Transition]:
        options, side = state.options, action % 2
        task = tf.gather(options.task, action // 2, batch_dims=2)
        choice = _flat_range(action) * 2 * CANDIDATES + action
        end, link, downlink, handed_on, done, bound, joules = (
            tf.gather(tf.reshape(both, [-1]), choice) for both in options.outcomes
        )
        offload, (device, uplink, server, _) = side == 1, tf.unstack(state.clocks, axis=-1)
        if_kept, if_offloaded = [end, uplink, server, downlink], [device, link, end, downlink]
        clocks = tf.where(offload[..., None], tf.stack(if_offloaded, -1), tf.stack(if_kept, -1))

        delay, remote = instance.delay[:, None], tf.cast(side, tf.float64)
        gate = tf.where(instance.round_trips[:, None], handed_on, 0.0)
        available = tf.stack([done + remote * delay, (1 - remote) * (done + delay), gate], axis=-1)
        is_far = tf.one_hot(1 - side, 2, dtype=tf.float64)
        row = _flat_range(task) * self.horizon(instance) + task

        # Shared results that this task has fetched need not cross again.
        into = edges_of(instance.incoming, task, state)
        piece = 4 * into.other + 2 + into.of_task(side)  # It is [parent, shared, side], flattened.
        remains = 1 - tf.cast(into.field(instance.incoming.is_shared), tf.float64)
        owed = tf.tensor_scatter_nd_min(tf.reshape(state.owed, [-1]), piece[:, None], remains)

        # Parents join a child's queue in the order in which they are placed.
        out = edges_of(instance.outgoing, task, state)
        seconds = out.field(instance.outgoing.seconds) * out.of_task(is_far)
        queue_end, pull = tf.split(out.read(state.inbox), 2, axis=1)
        queue_end = tf.maximum(queue_end, out.of_task(done)[:, None] * tf.sign(seconds)) + seconds
        pull += out.field(instance.outgoing.shares) * out.of_task(is_far)
        waiting = _write(state.waiting, out.other, out.read(state.waiting) - 1)

        following = State(
            placed=state.placed + 1,
            clocks=clocks,
            bound=bound,
            energy=state.energy + joules,
            left=state.left - at(instance.work, task),
            waiting=_write(waiting, row, -1 - state.placed),
            offloaded=_write(state.offloaded, row, offload),
            available=_write(state.available, row, available),
            owed=_write(_like(owed, state.owed), row, tf.stack([is_far, is_far], axis=2)),
            inbox=_write(state.inbox, out.other, tf.concat([queue_end, pull], axis=1)),
        )
        valid = at(instance.real, task)
        least = tf.reduce_min(Sides(*tf.unstack(at(instance.sides, task), axis=2)).joules, axis=-1)
        rise = blend(instance.energy_weight[:, None], bound - state.bound, joules - least)
        tasks = tf.math.count_nonzero(instance.real, axis=1, keepdims=True, dtype=tf.int32)
        return following._replace(options=look_ahead(instance, following)), Transition(
            executed=action,
            reward=tf.cast(tf.where(valid, -rise / instance.unit[:, None], 0.0), tf.float32),
            valid=valid,
            terminated=following.placed == tasks,
            truncated=tf.zeros_like(valid),
        )

    def cost(self, instance: Graphs, state: State) -> Tensor:
        """Returns the cost of finished plans, in seconds; `[B, R]`."""
        return blend(instance.energy_weight[:, None], state.bound, state.energy)


def _candidates(graphs: Graphs, state: State) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the candidates, whether there is a task in each place, and whether it is ready."""
    tasks = tf.shape(graphs.real)[1]
    if_blocked = tf.where(graphs.round_trips, 0, tasks)[:, None, None]
    lateness = tf.range(tasks) + tf.where(state.waiting > 0, if_blocked, 0)
    lateness = tf.where(state.waiting < 0, 2 * tasks, lateness)
    spare = [[0, 0], [0, 0], [0, CANDIDATES]]
    earliness, task = tf.math.top_k(-tf.pad(lateness, spare, constant_values=2 * tasks), CANDIDATES)
    task, is_first = tf.minimum(task, tasks - 1), tf.range(CANDIDATES) == 0
    is_there = (earliness > -2 * tasks) & at(graphs.real, task)
    is_ready = is_there & (earliness > -if_blocked)
    return task, is_there, is_ready | is_first


def look_ahead(graphs: Graphs, state: State) -> Options:
    """Applies the timing rules to every candidate on both sides, `[B, R, K, 2]`."""
    task, is_there, is_ready = _candidates(graphs, state)
    edges = edges_of(graphs.incoming, task, state)
    owed = tf.reshape(state.owed, [-1, 2])
    is_owed = tf.gather(owed, 2 * edges.other + edges.field(graphs.incoming.is_shared))
    sending, shares, far_parents = (
        edges.total(values)
        for values in (
            is_owed * edges.field(graphs.incoming.seconds),
            is_owed * edges.field(graphs.incoming.shares),
            tf.gather(owed, 2 * edges.other),
        )
    )
    latest, gate = tf.split(edges.latest(edges.read(state.available)), [2, 1], axis=-1)
    queue_end, _ = tf.split(tf.gather(state.inbox, task, batch_dims=2), 2, axis=-1)

    rules = Sides(*tf.unstack(at(graphs.sides, task), axis=3))
    machine, link, device, uplink, downlink = (
        tf.gather(state.clocks, [resources], axis=-1)
        for resources in ([DEVICE, SERVER], [DOWNLINK, UPLINK], [DEVICE], [UPLINK], [DOWNLINK])
    )

    upload_start = tf.maximum(link, gate * rules.round_trip)
    uploaded = upload_start + rules.upload
    # Data that has crossed since it joined a queue is behind the link's clock, and has no effect.
    sent = tf.maximum(uploaded + sending, queue_end)
    arrival = tf.sign(rules.upload + sending + rules.round_trip) * (sent + rules.delay)
    start = tf.maximum(tf.maximum(machine, latest), arrival)
    end, link = start + rules.run, tf.maximum(link, rules.holds_link * sent)
    returned = tf.maximum(end, rules.waits_for_downlink * downlink) + rules.download
    done, handed_on = returned + rules.delay_home, tf.where(rules.round_trip > 0, uploaded, end)

    device, uplink = tf.where(_ON_SERVER, device, end), tf.where(_ON_SERVER, link, uplink)
    downlink = tf.where(rules.uses_downlink > 0, returned, tf.where(_ON_SERVER, downlink, link))
    estimate = tf.maximum(done, handed_on + rules.tail)
    left = state.left[:, :, None, -1:] - rules.least_load
    by_load = rules.device_share * device + (1 - rules.device_share) * uplink + left
    bound = tf.maximum(state.bound[..., None, None], tf.maximum(estimate, by_load))
    joules = rules.joules + sending * [WATTS[DOWNLINK], WATTS[UPLINK]]
    return Options(
        task=task,
        is_there=is_there,
        legal=is_ready[..., None] & (far_parents <= rules.most_far_parents),
        outcomes=Outcomes(end, link, downlink, handed_on, done, bound, joules),
        start=start,
        upload_start=upload_start,
        sent=sent,
        sending=sending,
        shares=shares,
        estimate=estimate,
    )


def _write(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return _like(tf.tensor_scatter_nd_update(flat(table, 3), rows[..., None], values), table)


def _like(rows: Tensor, table: Tensor) -> Tensor:
    return tf.reshape(rows, tf.shape(table))


def _flat_range(values: Tensor) -> Tensor:
    return _like(tf.range(tf.size(values)), values)
