"""Simulated engines, with continuous batching, chunked prefill and a prefix cache.

An engine works in stretches. A stretch is one iteration that processes prompt tokens, or all the
iterations up to the next finish, in which it only decodes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.inference.instances import Trace, block_counts
from zoo.problems.inference.solvers import cache

_JOB_COUNTS = "prompt reply first_block end_block cached prompt_left chunk generated next_waiting"
_JOB = np.dtype([(name, np.int64) for name in _JOB_COUNTS.split()])
_STATE = np.dtype(
    [(name, float) for name in ("start", "end", "first_iteration", "growth")]
    + [(name, np.int64) for name in ("iterations", "running", "first_waiting", "last_waiting")]
)
_NONE = -1


class Engines(NamedTuple):
    settings: np.ndarray
    states: np.ndarray
    """Each engine's stretch and its queue. The `end` of an idle engine is infinite."""
    batches: np.ndarray
    """The requests that each engine is running, in their order of arrival."""
    caches: cache.Caches
    jobs: np.ndarray
    """The progress of each of the trace's requests."""
    blocks: np.ndarray
    block_size: int


def for_trace(trace: Trace) -> Engines:
    """Returns idle engines that can run the trace's requests."""
    settings, jobs = trace.engines, np.zeros(len(trace), _JOB)
    jobs["prompt"], jobs["reply"], jobs["first_block"] = (
        trace.prompt,
        trace.reply,
        trace.first_block,
    )
    jobs["end_block"] = trace.first_block + block_counts(trace.prompt, trace.block_size)
    states = np.zeros(len(settings), _STATE)
    states["end"], states["first_waiting"] = np.inf, _NONE
    sizes = block_counts(settings["memory"], trace.block_size)
    caches = cache.allocate(len(settings), sizes.max())
    for replica, size in enumerate(sizes):
        cache.clear(caches, replica, size)
    batches = np.zeros((len(settings), settings["max_running"].max()), np.int64)
    return Engines(settings, states, batches, caches, jobs, trace.blocks, trace.block_size)


@kernel
def submit(engines: Engines, replica: int, request: int, now: float) -> None:
    """Queues a request, and ends the stretch with the iteration that is under way."""
    state = engines.states[replica]
    engines.jobs[request].next_waiting = _NONE
    if state.first_waiting == _NONE:
        state.first_waiting = request
    else:
        engines.jobs[state.last_waiting].next_waiting = request
    state.last_waiting = request
    if not state.running:
        state.iterations, state.end = 0, now
    elif state.iterations > 1:
        # This solves `_duration(state, iterations) = elapsed`.
        elapsed, slope = now - state.start, state.first_iteration - state.growth / 2
        begun = 2 * elapsed / (slope + math.sqrt(slope**2 + 2 * state.growth * elapsed))
        state.iterations = min(state.iterations, math.ceil(begun))
        state.end = max(now, state.start + _duration(state, state.iterations))


@inlined_kernel
def next_to_advance(engines: Engines) -> tuple[int, float]:
    """Returns the engine whose stretch ends first, and when. That is never if all are idle."""
    first, earliest = _NONE, np.inf
    for replica, state in enumerate(engines.states):
        if state.end < earliest:
            first, earliest = replica, state.end
    return first, earliest


@kernel
def advance(engines: Engines, replica: int, changed: np.ndarray) -> int:
    """Ends a stretch and begins the next.

    The requests that have just got their first or their last token are written to `changed`, and
    their number is returned.
    """
    state, batch = engines.states[replica], engines.batches[replica]
    count = kept = 0
    for request in batch[: state.running]:
        job = engines.jobs[request]
        job.prompt_left -= job.chunk
        if not job.prompt_left:
            job.generated += state.iterations
            if job.chunk or job.generated == job.reply:
                changed[count] = request
                count += 1
        if job.generated == job.reply:
            keys = engines.blocks[job.first_block : job.end_block]
            cache.release(engines.caches, replica, keys, job.reply)
        else:
            batch[kept] = request
            kept += 1
    state.running = kept
    _begin_stretch(engines, replica)
    return count


@kernel
def _begin_stretch(engines: Engines, replica: int) -> None:
    settings, state = engines.settings[replica], engines.states[replica]
    prefilled = context = generated = decoding = 0
    next_finish = 1 << 62
    for place in range(settings.max_running):
        budget = settings.batch_tokens - prefilled
        if place == state.running and not (budget and _admit(engines, replica, generated)):
            break
        job = engines.jobs[engines.batches[replica, place]]
        job.chunk = min(job.prompt_left, budget)
        prefilled += job.chunk
        generated += job.generated
        if not job.prompt_left:
            decoding += 1
            context += job.prompt + job.generated
            next_finish = min(next_finish, job.reply - job.generated)
    context_ms = settings.context_ms / 1000
    milliseconds = settings.iteration_ms + settings.prefill_ms * prefilled + context_ms * context
    state.first_iteration, state.growth = milliseconds / 1000, context_ms * decoding / 1000
    state.start, state.iterations = state.end, 1 if prefilled else next_finish
    state.end = state.start + _duration(state, state.iterations) if state.running else np.inf


@kernel
def _admit(engines: Engines, replica: int, generated: int) -> bool:
    """Starts the first waiting request if its prompt fits beside the running ones."""
    state, caches = engines.states[replica], engines.caches
    request = state.first_waiting
    if request == _NONE:
        return False
    job = engines.jobs[request]
    keys = engines.blocks[job.first_block : job.end_block]
    blocks = caches.pinned[replica] + len(keys) - cache.match(caches, replica, keys, 1)
    if state.running and blocks * engines.block_size + generated > engines.settings[replica].memory:
        return False
    # The last token of a prompt is always processed, since that yields the reply's first.
    job.cached = min(cache.match(caches, replica, keys, 0) * engines.block_size, job.prompt - 1)
    job.prompt_left = job.prompt - job.cached
    cache.acquire(caches, replica, keys)
    engines.batches[replica, state.running] = request
    state.running += 1
    state.first_waiting = job.next_waiting
    return True


@inlined_kernel
def _duration(state: Any, iterations: int) -> float:
    """Each iteration takes `growth` longer than the one before, since the context has grown."""
    return iterations * (state.first_iteration + state.growth * (iterations - 1) / 2)
