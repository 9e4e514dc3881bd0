"""Playing an instance's events on the host, under a rule or the learned potential."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.core.types import Arrays
from zoo.problems.packing import workload
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Assignment, Instance, Nodes, Shapes
from zoo.problems.packing.solvers import potential, rules
from zoo.problems.packing.solvers.potential import Potential
from zoo.problems.packing.solvers.referee import Referee
from zoo.problems.packing.solvers.rules import Rule
from zoo.problems.packing.workload import Workload

_CACHED_SHAPES = 256
# Compiled code cannot be interrupted, so it returns after about this many periods.
_PERIODS_PER_CALL = 16


class _State(NamedTuple):
    free: Nodes
    shapes: Shapes
    allowed: np.ndarray
    shape_of: np.ndarray
    node_of: np.ndarray
    gpus_of: np.ndarray
    period: int


class _Cache(NamedTuple):
    """Scores by shape and node. A placement changes one node, so the others' still hold."""

    shape: np.ndarray
    is_fresh: np.ndarray
    score: np.ndarray
    gpu: np.ndarray


def by_rule(name: str, instance: Instance) -> Assignment:
    return _play(instance, lambda counts: rules.make_rule(name, instance, counts))


def by_network(weights: Arrays, instance: Instance, known: Workload | None = None) -> Assignment:
    """`known` saves describing the instance's own workload again."""
    make = functools.partial(potential.make_potential, weights, nodes=len(instance.free.cpu))
    return _play(instance, lambda counts: make(known or workload.known(instance, counts)))


def node_scores(
    weights: Arrays, known: Workload, free: Nodes, allowed: np.ndarray, pod: Shapes
) -> np.ndarray:
    """Returns the network's score of each node for one pod, with -inf where it does not fit."""
    net, cache = potential.make_potential(weights, known, len(free.cpu)), _empty_cache(pod, free)
    potential.refresh(net, free)
    _score_nodes(free, pod, allowed, 0, cache, 0, None, net)
    return np.asarray(cache.score[0])


def _play(instance: Instance, scorer: Callable[[np.ndarray], Rule | Potential]) -> Assignment:
    """Places the pods. `scorer` takes the known number of pods of each shape."""
    free, found = instance.free.copy(), instance.running.copy()
    period = int(np.clip(len(free.cpu) // 4, *potential.PERIOD_RANGE))
    pods = instance.shapes, instance.allowed, instance.shape
    state, cache = _State(free, *pods, found.node, found.gpus, period), _empty_cache(pods[0], free)
    referee = Referee(instance.rules, found) if instance.rules else None
    refereed = set(instance.rules.first_rule if instance.rules else ())
    anywhere = np.ones(len(free.cpu), bool)

    def play_events(events: np.ndarray, made: Rule | Potential) -> None:
        rule, net = (made, None) if isinstance(made, Rule) else (None, made)
        events = events[~np.isin(events, list(instance.running.barred))]
        # A pod that the referee must look at is played by itself.
        alone = np.flatnonzero(np.isin(events, list(refereed))).tolist()
        regular = range(0, len(events), period * _PERIODS_PER_CALL)
        cuts = sorted({*regular, *alone, *(place + 1 for place in alone), len(events)})
        for start, stop in itertools.pairwise(cuts):
            choices, pod = anywhere, int(events[start])
            if referee and pod in refereed:
                _mark_room(state, pod, has_room := anywhere.copy())
                choices = referee.choices(pod, has_room)
            _play_run(state, events, start, stop, choices, cache, rule, net)
            if referee:
                referee.note(events[start:stop])

    for events, counts in workload.stretches(instance):
        play_events(events, made := scorer(counts))
    while referee and (waiting := referee.worth_retrying()):
        play_events(np.array(waiting, np.int32), made)
        if not (placed := [pod for pod in waiting if found.node[pod] != PENDING]):
            break
        found.retried += placed
    return found


def _empty_cache(shapes: Shapes, nodes: Nodes) -> _Cache:
    size = min(len(shapes.cpu), _CACHED_SHAPES), len(nodes.cpu)
    return _Cache(np.full(size[0], -1), *(np.empty(size, x) for x in (bool, float, np.int16)))


@kernel
def _play_run(
    state: _State,
    events: np.ndarray,
    start: int,
    stop: int,
    choices: np.ndarray,
    cache: _Cache,
    rule: Rule | None,
    net: Potential | None,
) -> None:
    free, shapes = state.free, state.shapes
    if start == 0:  # The scorer is new.
        cache.shape[:] = -1
    for index in range(start, stop):
        if net is not None:  # noqa: SIM102 - Numba drops the branch only if this test stands alone
            if index % state.period == 0:
                potential.refresh(net, free)
                cache.shape[:] = -1
        pod, arrives = max(events[index], ~events[index]), events[index] >= 0
        shape, gpus = state.shape_of[pod], state.gpus_of[pod]
        if arrives:
            row = shape % len(cache.shape)
            _score_nodes(free, shapes, state.allowed, shape, cache, row, rule, net)
            best = state.node_of[pod] = _first_best(cache.score[row], choices)
            if best != PENDING:
                _take_gpus(free.gpus[best], shapes.gpu[shape], cache.gpu[row, best], gpus)
        node = state.node_of[pod]
        if node != PENDING:
            change(free, node, shapes, shape, gpus, -1 if arrives else 1)
            cache.is_fresh[:, node] = False
            if net is not None:
                net.current[node] = potential.after(net, free, node, 0.0, 0.0, 0, -1)


@kernel
def _mark_room(state: _State, pod: int, has_room: np.ndarray) -> None:
    for node in range(len(has_room)):
        has_room[node] = _fits(state.free, node, state.shapes, state.shape_of[pod], state.allowed)


@kernel
def _score_nodes(
    free: Nodes,
    shapes: Shapes,
    allowed: np.ndarray,
    shape: int,
    cache: _Cache,
    row: int,
    rule: Rule | None,
    net: Potential | None,
) -> None:
    if cache.shape[row] != shape:
        cache.shape[row] = shape
        cache.is_fresh[row] = False
    for node in range(len(free.cpu)):
        if cache.is_fresh[row, node]:
            continue
        score, gpu = -np.inf, -1
        if _fits(free, node, shapes, shape, allowed):
            if rule is not None:
                score, gpu = rules.score(rule, free, node, shapes, shape)
            if net is not None:
                score, gpu = potential.score(net, free, node, shapes, shape)
        cache.score[row, node], cache.gpu[row, node], cache.is_fresh[row, node] = score, gpu, True


@kernel
def _first_best(scores: np.ndarray, choices: np.ndarray) -> int:
    best, highest = PENDING, -np.inf
    for node, score in enumerate(scores):
        if score > highest and choices[node]:
            best, highest = node, score
    return best


@inlined_kernel
def _fits(free: Nodes, node: int, shapes: Shapes, shape: int, allowed: np.ndarray) -> bool:
    if not allowed[shapes.constraint[shape], free.group[node]]:
        return False
    if free.cpu[node] < shapes.cpu[shape] or free.memory[node] < shapes.memory[shape]:
        return False
    largest, whole = 0, 0
    for left in free.gpus[node]:
        largest, whole = max(largest, left), whole + WHOLE_GPU * (left == WHOLE_GPU)
    return bool(free.pods[node] > 0 and max(largest, whole) >= shapes.gpu[shape])


@kernel
def _take_gpus(free: np.ndarray, wanted: int, shared: int, taken: np.ndarray) -> None:
    if 0 < wanted < WHOLE_GPU:
        taken[shared] = True
        return
    for gpu, left in enumerate(free):
        if wanted and left == WHOLE_GPU:
            taken[gpu], wanted = True, wanted - WHOLE_GPU


@kernel
def change(free: Nodes, node: int, shapes: Shapes, shape: int, gpus: np.ndarray, sign: int) -> None:
    """Takes a pod's resources from a node if `sign` is -1, and gives them back if it is 1."""
    free.cpu[node] += sign * shapes.cpu[shape]
    free.memory[node] += sign * shapes.memory[shape]
    free.pods[node] += sign
    for gpu in range(free.gpus.shape[1]):
        if gpus[gpu]:
            free.gpus[node, gpu] += sign * min(shapes.gpu[shape], WHOLE_GPU)
