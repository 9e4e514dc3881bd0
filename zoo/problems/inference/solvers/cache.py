"""A prefix cache for each replica, which drops the least recently used block first.

A simulated engine keeps its real cache in one, and the router its estimate in another. Blocks of
requests in flight are pinned. A prompt is released from its end, so that a block always outlives
those that follow it, and what is cached of any prompt is a prefix.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel

_LINKS = [(name, np.int32) for name in ("older", "newer", "next_in_bucket")]
_SLOT = np.dtype([("key", np.int64), *_LINKS, ("pins", np.int32), ("reply", np.int32)], align=True)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Caches(NamedTuple):
    """A hash table for each replica. Its unpinned slots form a ring through slot 0, by age."""

    slots: np.ndarray
    buckets: np.ndarray
    pinned: np.ndarray
    """The number of each replica's blocks that requests in flight are using."""


def allocate(replicas: int, most_blocks: int) -> Caches:
    """Returns room for the caches. Call `clear` on each one before it is used."""
    return Caches(
        np.zeros((replicas, most_blocks + 1), _SLOT),
        np.zeros((replicas, 2 << int(most_blocks).bit_length()), np.int32),
        np.zeros(replicas, np.int64),
    )


def clear(caches: Caches, replica: int, blocks: int) -> None:
    """Gives a replica an empty cache of this many blocks."""
    slots, ring = caches.slots[replica, : blocks + 1], np.arange(blocks + 1)
    slots[:] = caches.buckets[replica] = caches.pinned[replica] = 0
    slots["older"], slots["newer"] = np.roll(ring, 1), np.roll(ring, -1)


@kernel
def chain(ids: np.ndarray, counts: np.ndarray) -> None:
    """Replaces the prompts' block ids by keys that depend on the whole prefix, and are never 0."""
    start = 0
    for count in counts:
        key = _MULTIPLIER
        for index in range(start, start + count):
            key = (key ^ np.uint64(ids[index])) * _MULTIPLIER
            key = (key ^ (key >> np.uint64(29))) * _MULTIPLIER
            ids[index] = (key >> np.uint64(1)) | np.uint64(1)
        start += count


@inlined_kernel
def match(caches: Caches, replica: int, keys: np.ndarray, least_pins: int) -> int:
    """Returns how many of a prompt's blocks are cached, with at least so many pins."""
    low, high = 0, len(keys)
    while low < high:
        # Most replicas have next to nothing of a prompt, so the search starts with short steps.
        middle = min((low + high) // 2, 4 * low + 1)
        slot = _find(caches, replica, keys[middle])
        if slot and caches.slots[replica, slot].pins >= least_pins:
            low = middle + 1
        else:
            high = middle
    return low


@inlined_kernel
def last_reply(caches: Caches, replica: int, key: int) -> int:
    """Returns the reply length of the last request that released this cached block, or 0."""
    return caches.slots[replica, _find(caches, replica, key)].reply


@kernel
def acquire(caches: Caches, replica: int, keys: np.ndarray) -> int:
    """Caches and pins as many of a prompt's blocks as there is room for, and returns how many."""
    slots = caches.slots[replica]
    for count in range(len(keys)):
        slot = _find(caches, replica, keys[count]) or _replace_oldest(caches, replica, keys[count])
        if not slot:
            return count
        block = slots[slot]
        if not block.pins:
            slots[block.older].newer, slots[block.newer].older = block.newer, block.older
            caches.pinned[replica] += 1
        block.pins += 1
    return len(keys)


@kernel
def release(caches: Caches, replica: int, keys: np.ndarray, reply: int) -> None:
    """Unpins the blocks that `acquire` pinned."""
    slots = caches.slots[replica]
    for key in keys[::-1]:
        slot = _find(caches, replica, key)
        block = slots[slot]
        block.pins -= 1
        block.reply = reply
        if not block.pins:
            block.older, block.newer = slots[0].older, 0
            slots[block.older].newer = slots[0].older = slot
            caches.pinned[replica] -= 1


@inlined_kernel
def _bucket(caches: Caches, key: int) -> int:
    return (key >> 32) & (caches.buckets.shape[1] - 1)


@inlined_kernel
def _find(caches: Caches, replica: int, key: int) -> int:
    slot = caches.buckets[replica, _bucket(caches, key)]
    while slot and caches.slots[replica, slot].key != key:
        slot = caches.slots[replica, slot].next_in_bucket
    return slot


@inlined_kernel
def _replace_oldest(caches: Caches, replica: int, key: int) -> int:
    """Gives the oldest unpinned slot to a new block. Returns it, or 0 if every slot is pinned."""
    slots, buckets = caches.slots[replica], caches.buckets[replica]
    slot = slots[0].newer
    if not slot:
        return 0
    block = slots[slot]
    if block.key:
        before = buckets[_bucket(caches, block.key)]
        if before == slot:
            buckets[_bucket(caches, block.key)] = block.next_in_bucket
        else:
            while slots[before].next_in_bucket != slot:
                before = slots[before].next_in_bucket
            slots[before].next_in_bucket = block.next_in_bucket
    block.key, block.reply, block.next_in_bucket = key, 0, buckets[_bucket(caches, key)]
    buckets[_bucket(caches, key)] = slot
    return slot
