"""Requests as a file lists them, and the trace that they make with the flags."""

import array
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require
from zoo.files import plain
from zoo.problems.inference.instances import (
    MAX_BLOCKS,
    Options,
    Trace,
    block_counts,
    positions,
    starts,
)
from zoo.problems.inference.solvers import cache

NAMES = {
    "timestamp": ("timestamp", "arrival", "arrivaltime", "arrivedat", "time"),
    "input_length": (
        "inputlength",
        "inputtokens",
        "prompttokens",
        "contexttokens",
        "requesttokens",
    ),
    "output_length": (
        *("outputlength", "outputtokens", "completiontokens", "generatedtokens", "responsetokens"),
    ),
    "hash_ids": ("hashids",),
    "conversation": ("conversation", "conversationid", "sessionid"),
    "model": ("model",),
}
"""The names under which each field is found, as `plain.bare_key` spells them."""
REQUIRED = "timestamp", "input_length", "output_length"

_FEWEST_TICKS, _LARGEST_START = 20, 1e8


class BlockIds:
    """Collects each request's `hash_ids`, after checking them against its prompt."""

    def __init__(self, block_size: int):
        self._block_size = block_size
        self._ids, self._is_given = array.array("q"), array.array("b")

    def add(self, ids: Any, prompt: int) -> None:
        """Takes the next request's ids, or None if it has none and so shares nothing."""
        self._is_given.append(ids is not None)
        if ids is None:
            return
        if not isinstance(ids, list) or not set(map(type, ids)) <= {int, str}:
            raise plain.mismatch(ids, "hash_ids", "a list of whole numbers, such as [7, 12]")
        if len(ids) != (count := block_counts(prompt, self._block_size)):
            raise UserError(
                f"hash_ids has {len(ids):,} ids, but a prompt of {prompt:,} tokens has {count:,} "
                f"blocks of {self._block_size}. If the blocks have another size, pass --block_size."
            )
        try:
            self._ids.fromlist(ids)
        except (OverflowError, TypeError):  # Some are text, or have more than 63 bits.
            self._ids.fromlist([_shortened(each) for each in ids])
        require(len(self._ids) <= MAX_BLOCKS, f"the trace has over {MAX_BLOCKS:,} blocks.")

    def keys(self, prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each request's keys begin, and the keys of all requests."""
        counts = block_counts(prompts, self._block_size)
        require(counts.sum() <= MAX_BLOCKS, f"the prompts have over {MAX_BLOCKS:,} blocks.")
        is_given = np.zeros(len(prompts), bool)
        is_given[: len(self._is_given)] = self._is_given
        ids = np.repeat(np.arange(len(prompts)) + np.iinfo(np.int64).min, counts)
        ids[np.repeat(is_given, counts)] = self._ids
        cache.chain(ids, counts)
        return starts(counts), ids


@dataclasses.dataclass(frozen=True)
class Requests:
    """The columns of a trace, in the file's order. An empty prompt or reply counts as one token."""

    seconds: np.ndarray
    prompt: np.ndarray
    reply: np.ndarray
    ids: BlockIds
    conversation: np.ndarray
    """Each request's conversation as a number, or -1 for none."""
    models: list[str]
    place: Callable[[int], str]
    """Says where a request stands in the file."""

    def trace(self, options: Options, waivers: Waivers) -> Trace:
        if options.replicas is None:
            raise UserError("the fleet is unknown. Give its size, as in --replicas=8.")
        engines = options.engines(options.replicas)
        self._check(engines["memory"].max(), options, waivers)
        rows = np.argsort(self.seconds, kind="stable")
        arrival = self.seconds[rows]
        if arrival[0] > _LARGEST_START:  # These are Unix times.
            arrival = arrival - arrival[0]
        tick = _tick(arrival) if options.spread else 0.0
        if tick:
            counts = np.unique(arrival, return_counts=True)[1]
            arrival = np.sort(arrival + tick * positions(counts) / np.repeat(counts, counts))
        first_block, keys = self.ids.keys(self.prompt)
        return Trace(
            arrival / options.speedup,
            self.prompt[rows],
            self.reply[rows],
            first_block[rows],
            keys,
            engines,
            options.block_size,
            conversation=self.conversation[rows] if options.closed_loop else None,
            rows=rows,
            tick=tick,
            ignored=waivers.used,
        )

    def _check(self, memory: int, options: Options, waivers: Waivers) -> None:
        if (too_long := np.flatnonzero(self.prompt > memory)).size:
            raise UserError(
                f"{self.place(too_long[0])}: the prompt of {self.prompt[too_long[0]]:,} tokens is "
                f"larger than any replica's memory, which is at most {memory:,}. Raise --memory, "
                "or remove the request."
            )
        require(
            not options.closed_loop or (self.conversation >= 0).any(),
            "--closed_loop needs a 'conversation' for the requests, and this trace has none.",
        )
        if len(self.models) > 1:
            doubt = (
                f"the requests go to several models ({first_few(self.models, 3)}), and a fleet "
                "serves one. Keep the requests of one model."
            )
            waivers.require("model", doubt, "the same replicas serve them all")


def field_named(name: str) -> str | None:
    """Returns the field that a key or a column holds, if it is one that is read."""
    return next((field for field, names in NAMES.items() if plain.bare_key(name) in names), None)


def _shortened(block_id: int | str) -> int:
    is_short = isinstance(block_id, int) and -(2**63) <= block_id < 2**63
    return int(block_id) if is_short else hash(str(block_id))


def _tick(arrival: np.ndarray) -> float:
    """Returns the tick of a clock that was too coarse to tell requests apart, or else 0.

    Most requests then share their time, in groups that differ in size and are whole ticks apart.
    """
    times, counts = np.unique(arrival, return_counts=True)
    if not _FEWEST_TICKS <= len(times) <= 0.75 * len(arrival) or counts.std() < 0.1 * counts.mean():
        return 0.0
    gaps = np.diff(times)
    tick = float(np.percentile(gaps, 10))
    is_whole = np.abs(gaps / tick - np.round(gaps / tick)) < 0.05
    return tick if is_whole.mean() >= 0.9 else 0.0
