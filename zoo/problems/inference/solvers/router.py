"""What a router knows of its replicas, from what it sent and from when tokens came back.

The simulation and the proxy both use this. A request is `observe`d and then sent with `send`. It
may get its `first_token`, and always ends in `finish`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.inference.instances import ENGINE, block_counts
from zoo.problems.inference.signature import REPLICA_INPUTS, REQUEST_INPUTS
from zoo.problems.inference.solvers import cache


def _record(floats: str, integers: str = "") -> np.dtype:
    return np.dtype(
        [(x, float) for x in floats.split()] + [(x, np.int64) for x in integers.split()]
    )


VIEW, ARRIVAL = _record(" ".join(REPLICA_INPUTS)), _record(" ".join(REQUEST_INPUTS))
_REPLICA = _record(
    "prefill_factor decode_factor head_since updated context_seconds "
    "recent_requests recent_prompts recent_prefills",
    "observations in_flight waiting context waiting_tokens prefilled unpinned",
)
_REQUEST = _record(
    "sent first_token last_token prefilled_before context_seconds_before",
    "replica prompt uncached pinned stage",
)
_TRAFFIC = _record("last_arrival recent_seconds mean_reply", "replies arrivals last_replica")
WAITING, RUNNING, FINISHED = range(1, 4)
"""The stages of a request."""

_FIRST_GUESS_OF_REPLY, _REPLIES_IN_MEAN, _RECENT_PER_REPLICA = 300, 500, 32
_LEAST_LEARNING_RATE, _FORGETTING = 0.02, 0.01


class Router(NamedTuple):
    stated: np.ndarray
    """The engines' settings as the user gave them. Each replica's factors correct its speed."""
    replicas: np.ndarray
    requests: np.ndarray
    traffic: np.ndarray
    caches: cache.Caches
    is_allowed: np.ndarray
    """The replicas that the next request may go to. `observe` rules out any that is too small."""
    views: np.ndarray
    """What `observe` saw of each replica, followed by the mean over those that are allowed."""
    view_values: np.ndarray
    """The same memory, as a matrix."""
    arrival: np.ndarray
    """What `observe` saw of the request."""
    block_size: int


def allocate(replicas: int, requests: int, memory: int, block_size: int) -> Router:
    """Returns a router with room for so many replicas and requests. `reset` each replica."""
    views, traffic = np.zeros(replicas + 1, VIEW), np.zeros(1, _TRAFFIC)
    traffic["mean_reply"], traffic["last_replica"] = _FIRST_GUESS_OF_REPLY, -1
    return Router(
        stated=np.zeros(replicas, ENGINE),
        replicas=np.zeros(replicas, _REPLICA),
        requests=np.zeros(requests, _REQUEST),
        traffic=traffic,
        caches=cache.allocate(replicas, block_counts(memory, block_size)),
        is_allowed=np.zeros(replicas, bool),
        views=views,
        view_values=views.view(float).reshape(replicas + 1, -1),
        arrival=np.zeros(1, ARRIVAL),
        block_size=block_size,
    )


def reset(router: Router, replica: int, engine: np.void) -> None:
    """Starts afresh with a replica that has nothing in flight."""
    router.stated[replica], router.replicas[replica] = engine, 0
    state = router.replicas[replica]
    state["prefill_factor"], state["decode_factor"] = 1, 1
    cache.clear(router.caches, replica, block_counts(engine["memory"], router.block_size))


@kernel
def observe(router: Router, prompt: int, keys: np.ndarray, now: float) -> None:
    """Fills `views` and `arrival` for a new request. An allowed replica must have room for it."""
    arrival, values = router.arrival[0], router.view_values
    arrival.prompt_tokens = prompt
    arrival.mean_reply = arrival.previous_reply = router.traffic[0].mean_reply
    values[-1] = allowed = 0
    longest_match = len(keys) // 2  # A shorter one is rather a system prompt than a conversation.
    for replica in range(len(router.replicas)):
        router.is_allowed[replica] &= prompt <= router.stated[replica].memory
        if not router.is_allowed[replica]:
            continue
        matched = cache.match(router.caches, replica, keys, 0)
        if matched > longest_match:
            longest_match = matched
            reply = cache.last_reply(router.caches, replica, keys[matched - 1])
            arrival.previous_reply = reply or arrival.mean_reply
        _fill_view(router, replica, prompt, min(matched * router.block_size, prompt - 1), now)
        allowed += 1
        for field in range(values.shape[1]):
            values[-1, field] += values[replica, field]
    for field in range(values.shape[1]):
        values[-1, field] /= allowed


@inlined_kernel
def _fill_view(router: Router, replica: int, prompt: int, cached: int, now: float) -> None:
    view, state, stated = router.views[replica], router.replicas[replica], router.stated[replica]
    view.iteration_ms = stated.iteration_ms * state.decode_factor
    view.context_ms = stated.context_ms * state.decode_factor
    view.prefill_ms = stated.prefill_ms * state.prefill_factor
    view.cached_tokens, view.context_tokens = cached, state.context
    view.in_flight, view.waiting = state.in_flight, state.waiting
    view.waiting_tokens = state.waiting_tokens - _progress(router, replica, now)
    used = (router.caches.pinned[replica] + state.unpinned) * router.block_size + prompt
    view.occupancy = max(used / stated.memory, (state.in_flight + 1) / stated.max_running)
    seconds = max(router.traffic[0].recent_seconds, 1.0)
    view.request_rate = state.recent_requests / seconds
    view.prompt_rate = state.recent_prompts / seconds
    view.prefill_rate = state.recent_prefills / seconds


@kernel
def send(router: Router, request: int, replica: int, keys: np.ndarray, now: float) -> None:
    """Notes that the request that was just observed goes to this replica."""
    record, state = router.requests[request], router.replicas[replica]
    record.replica, record.stage, record.sent = replica, WAITING, now
    record.prompt = router.arrival[0].prompt_tokens
    record.uncached = record.prompt - router.views[replica].cached_tokens
    record.pinned = cache.acquire(router.caches, replica, keys)
    _add_context(state, record.prompt, now)
    record.context_seconds_before = state.context_seconds
    record.prefilled_before = state.prefilled + _progress(router, replica, now)
    if not state.waiting:
        state.head_since = now
    state.in_flight += 1
    state.waiting += 1
    state.waiting_tokens += record.uncached
    state.unpinned += len(keys) - record.pinned
    router.traffic[0].last_replica = replica
    _age_history(router, now)
    state.recent_requests += 1
    state.recent_prompts += record.prompt
    state.recent_prefills += record.uncached


@kernel
def _age_history(router: Router, now: float) -> None:
    traffic, allowed = router.traffic[0], router.is_allowed.sum()
    kept = 1 - 1 / (_RECENT_PER_REPLICA * allowed)
    if traffic.arrivals:
        traffic.recent_seconds = kept * traffic.recent_seconds + now - traffic.last_arrival
    traffic.arrivals += 1
    traffic.last_arrival = now
    for state in router.replicas:
        state.recent_requests *= kept
        state.recent_prompts *= kept
        state.recent_prefills *= kept
    _assume_the_best(router, allowed)


@kernel
def _assume_the_best(router: Router, allowed: int) -> None:
    """Moves the factors of new and idle replicas towards the best that have been observed.

    A replica that was slow once would otherwise get no chance to show that it has recovered.
    """
    least_prefill = least_decode = np.inf
    for replica, state in enumerate(router.replicas):
        if router.is_allowed[replica] and state.observations:
            least_prefill = min(least_prefill, state.prefill_factor)
            least_decode = min(least_decode, state.decode_factor)
    if least_prefill == np.inf:
        return
    for state in router.replicas:
        if not state.observations:
            state.prefill_factor, state.decode_factor = least_prefill, least_decode
        elif not state.in_flight:
            rate = max(_FORGETTING, 1 / state.observations) / allowed
            state.prefill_factor += rate * (least_prefill - state.prefill_factor)
            state.decode_factor += rate * (least_decode - state.decode_factor)


@kernel
def seconds_to_first_token(router: Router, replica: int, now: float) -> float:
    """Predicts when the request that was sent last will start, for a reply that is not streamed."""
    state = router.replicas[replica]
    tokens = state.waiting_tokens - _progress(router, replica, now)
    return tokens * router.stated[replica].prefill_ms * state.prefill_factor / 1000


@kernel
def first_token(router: Router, request: int, now: float, is_seen: bool) -> None:
    """Notes that a request's prompt has been processed. If that is a guess, nothing is learned."""
    record = router.requests[request]
    state = router.replicas[record.replica]
    record.stage, record.first_token, state.head_since = RUNNING, now, now
    state.waiting -= 1
    state.waiting_tokens -= record.uncached
    state.prefilled += record.uncached
    if is_seen:
        _learn_speed(router, request, 1, now)


@kernel
def finish(router: Router, request: int, keys: np.ndarray, reply: int, now: float) -> None:
    """Ends a request at any stage. `reply` is its length, or 0 if it failed or was cancelled."""
    record, traffic = router.requests[request], router.traffic[0]
    state = router.replicas[record.replica]
    if record.stage == WAITING:
        first_token(router, request, now, False)
    if reply:
        _learn_speed(router, request, reply, now)
        traffic.replies += 1
        traffic.mean_reply += (reply - traffic.mean_reply) / min(
            traffic.replies + 3, _REPLIES_IN_MEAN
        )
    record.stage, record.last_token = FINISHED, now
    _add_context(state, -record.prompt, now)
    state.in_flight -= 1
    state.unpinned -= len(keys) - record.pinned
    cache.release(router.caches, record.replica, keys[: record.pinned], reply)


@kernel
def _learn_speed(router: Router, request: int, tokens: int, now: float) -> None:
    """Compares the time that a request took for so many tokens with what the engine's model says.

    It takes a gradient step on the squared logarithm of their ratio, so prefill and decoding are
    each corrected by their share of the time.
    """
    record = router.requests[request]
    state, stated = router.replicas[record.replica], router.stated[record.replica]
    seconds = now - record.sent
    if seconds <= 0:
        return
    _add_context(state, 0, now)
    context = (state.context_seconds - record.context_seconds_before) / seconds
    prefilled = state.prefilled + _progress(router, record.replica, now) - record.prefilled_before
    prefilled = max(prefilled, record.uncached)
    iterations = tokens + (prefilled / stated.batch_tokens if tokens == 1 else 0)
    prefill = state.prefill_factor * stated.prefill_ms * prefilled
    decode = (
        state.decode_factor
        * iterations
        * (stated.iteration_ms + stated.context_ms * context / 1000)
    )
    state.observations += 1
    rate = max(_LEAST_LEARNING_RATE, 2 / (state.observations + 3))
    step = rate * math.log(1000 * seconds / (prefill + decode)) / (prefill + decode)
    state.prefill_factor *= math.exp(step * prefill)
    state.decode_factor *= math.exp(step * decode)


@inlined_kernel
def _progress(router: Router, replica: int, now: float) -> float:
    """Estimates how many tokens are done of the prompts that were sent and have not started."""
    state = router.replicas[replica]
    prefill_ms = router.stated[replica].prefill_ms * state.prefill_factor
    # Some always count as left, since a replica that is overdue must not look free.
    return min(1000 * (now - state.head_since) / prefill_ms, 0.8 * state.waiting_tokens)


@inlined_kernel
def _add_context(state: Any, tokens: int, now: float) -> None:
    state.context_seconds += state.context * (now - state.updated)
    state.updated = now
    state.context += tokens
