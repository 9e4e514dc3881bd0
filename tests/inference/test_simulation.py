"""The engine by hand and against a plain reference, the rules, and what the router learns."""

import dataclasses
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.problems.inference import PROBLEM, generator
from zoo.problems.inference.instances import Options
from zoo.problems.inference.solvers import policies, simulation

ROUND = {"iteration_ms": 10, "prefill_ms": 1, "context_ms": 0, "block_size": 10, "spread": False}


def trace_of(*requests, replicas=1, **flags):
    """Each request is its arrival in ms, its two lengths, and perhaps its ids and conversation."""
    names = "timestamp", "input_length", "output_length", "hash_ids", "conversation"
    listed = [dict(zip(names, request, strict=False)) for request in requests]
    return PROBLEM.parse(listed, Options(replicas=replicas, **ROUND | flags))


def play(trace, rule="round_robin"):
    return simulation.play(policies.RULES[rule], trace)


def test_a_prompt_stalls_the_running_request_and_a_cached_prefix_is_skipped():
    outcome = play(trace_of((0, 20, 4, [1, 2]), (35, 30, 2, [1, 2, 3])))
    # Iterations end at 30, 40, 60 (with 10 new prompt tokens) and 70 ms.
    assert 1000 * outcome.ttft == pytest.approx([30, 25])
    assert 1000 * outcome.latency == pytest.approx([70, 35])
    assert outcome.cached.tolist() == [0, 20]


def test_context_slows_every_iteration():
    outcome = play(trace_of((0, 1000, 3), context_ms=100))
    assert 1000 * outcome.latency == pytest.approx([1010 + 110.1 + 110.2])


def test_equal_ids_after_a_difference_are_no_shared_prefix():
    outcome = play(trace_of((0, 30, 1, [1, 2, 3]), (99, 30, 1, [1, 5, 3])))
    assert outcome.cached.tolist() == [0, 10]


def test_in_a_closed_loop_a_request_waits_for_the_previous_reply():
    requests = (0, 10, 5, [1], "a"), (1, 10, 1, [2], "a"), (2, 10, 1, [3], "b")
    outcome = play(trace_of(*requests, replicas=3, closed_loop=True))
    assert 1000 * outcome.sent == pytest.approx([0, 60, 2])


def reference(trace):
    """The card's engine, one iteration at a time. Returns the TTFTs and the latencies."""
    engine, size = trace.engines[0], trace.block_size
    counts = -(-trace.prompt // size)
    keys = [
        trace.blocks[at : at + n].tolist() for at, n in zip(trace.first_block, counts, strict=True)
    ]
    waiting, left, made, cache = list(range(len(trace))), {}, {}, OrderedDict()
    now, times = 0.0, np.zeros((2, len(trace)))
    while waiting or left:
        now = now if left else max(now, trace.arrival[waiting[0]])
        while waiting and trace.arrival[new := waiting[0]] <= now:
            pinned = {key for n in (*left, new) for key in keys[n]}
            fits = len(pinned) * size + sum(made.values()) <= engine["memory"]
            has_room = (
                len(left) < engine["max_running"] and sum(left.values()) < engine["batch_tokens"]
            )
            if left and not (fits and has_room):
                break
            left[new] = max(trace.prompt[new] - size * sum(key in cache for key in keys[new]), 1)
            made[waiting.pop(0)] = 0
            cache.update(dict.fromkeys(keys[new]))
            while len(cache) > -(-engine["memory"] // size):
                del cache[next(key for key in cache if key not in pinned)]
        context = sum(trace.prompt[n] + made[n] for n in left if not left[n])
        budget = prefilled = min(sum(left.values()), engine["batch_tokens"])
        now += (engine["iteration_ms"] + engine["prefill_ms"] * prefilled) / 1000
        now += engine["context_ms"] * context / 1e6
        for n in list(left):
            chunk = min(left[n], budget)
            left[n], budget = left[n] - chunk, budget - chunk
            made[n] += not left[n]
            if made[n] == 1:
                times[0, n] = now
            if made[n] == trace.reply[n]:
                times[1, n] = now
                del left[n], made[n]
                for key in reversed(keys[n]):
                    cache.move_to_end(key)
    return times - trace.arrival


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(60, 300), st.integers(5, 80), st.integers(1, 6))
def test_the_engine_agrees_with_a_plain_reference(seed, memory, batch_tokens, max_running):
    rng = np.random.default_rng(seed)
    requests = [
        (time, prompt, int(rng.integers(1, 25)), rng.integers(0, 2, -(-prompt // 10)).tolist())
        for time, prompt in zip(
            rng.uniform(0, 4000, 30), rng.integers(1, 61, 30).tolist(), strict=True
        )
    ]
    limits = {"memory": memory, "batch_tokens": batch_tokens, "max_running": max_running}
    trace = trace_of(*requests, context_ms=37, **limits)
    outcome = play(trace)
    np.testing.assert_allclose([outcome.ttft, outcome.latency], reference(trace), atol=1e-9)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from(list(generator.KINDS)),
    st.sampled_from(list(policies.RULES)),
)
def test_every_request_is_served_where_it_fits_and_no_sooner_than_it_could_be(seed, kind, rule):
    rng, options = np.random.default_rng(seed), Options(closed_loop=seed % 2 == 0)
    engines = generator.draw_fleet(rng, 3)
    engines["memory"][0] = 20_000
    trace = generator.draw_trace(rng, kind, engines, 150, rng.uniform(0.1, 2), options)
    outcome = play(trace, rule)
    used = engines[outcome.replica]
    least = (
        used["prefill_ms"] * (trace.prompt - outcome.cached) + used["iteration_ms"] * trace.reply
    )
    assert (1000 * outcome.latency >= least - 1e-6).all()
    assert (outcome.ttft <= outcome.latency).all()
    assert (outcome.sent >= trace.arrival).all()
    assert (trace.prompt <= used["memory"]).all()


def test_no_decision_depends_on_a_later_request_or_on_a_reply_still_to_come():
    options = Options()
    trace = generator.draw_trace(
        np.random.default_rng(0), "chats", options.engines(4), 300, 0.8, options
    )
    first = play(trace, "product")
    is_running = first.sent + first.latency > trace.arrival[199]
    longer = dataclasses.replace(trace, reply=trace.reply + 500 * is_running).part(0, 200)
    assert (play(longer, "product").replica == first.replica[:200]).all()


@pytest.mark.parametrize(
    ("rule", "last"),
    [
        ("round_robin", 0),
        ("least_requests", 2),
        ("cache_aware", 1),  # It has 60% of the prompt.
        ("sticky", 2),  # 60% is too little to stay for.
        ("token_cost", 2),  # 50 + 0 against 20 + 40
        ("product", 1),  # 20 * 2 against 50 * 1
    ],
)
def test_each_rule_weighs_the_cache_against_the_load_in_its_own_way(rule, last):
    earlier = (0, 40, 99, [9, 9, 9, 9]), (1, 40, 99, [1, 2, 3, 4]), (2, 10, 1, [7])
    outcome = play(trace_of(*earlier, (200, 50, 1, [1, 2, 3, 5, 6]), replicas=3), rule)
    assert outcome.replica.tolist() == [0, 1, 2, last]


def test_by_length_keeps_long_and_short_prompts_apart():
    requests = [(20 * n, 200 if n % 5 == 0 else 10, 2) for n in range(100)]
    replicas = play(trace_of(*requests, replicas=8), "by_length").replica
    assert set(replicas[5::5]).isdisjoint(replicas[6::5])


def test_the_router_learns_speeds_that_it_was_not_told():
    options, seen = (
        Options(prefill_ms="0.019,0.057", iteration_ms="5.7,11.4", context_ms="0.045,0.09"),
        [],
    )
    trace = generator.draw_trace(
        np.random.default_rng(1), "chats", options.engines(2), 600, 0.3, options
    )

    def choose(router):
        seen.append(router.views[:2].copy())
        return len(seen) % 2

    simulation.play_with(choose, dataclasses.replace(trace, stated_engines=Options().engines(2)))
    for name in ("prefill_ms", "iteration_ms"):
        assert seen[-1][name] == pytest.approx(trace.engines[name], rel=0.15)
