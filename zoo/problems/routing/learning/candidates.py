"""The insertions that a policy chooses among, and the state of their vehicles."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.plans import Offers, Plan, at
from zoo.problems.routing.learning.tensors import Missions, single

CHOICES = 2
"""The number of candidate legs per vehicle: those where the task is cheapest to insert."""


class Candidates(NamedTuple):
    """Tensors that broadcast to `[B, R, M, CHOICES]`. Numbers are float32, except for `room`."""

    slot: Tensor
    legal: Tensor
    offer: Offers
    leg: Plan
    """The plan's values at each candidate's slot."""
    is_used: Tensor
    is_spare: Tensor
    """Whether the vehicle is unused, and so is an identical one before it."""
    finish: Tensor
    busy: Tensor
    """The vehicle's travel and service, without any waiting."""
    length: Tensor
    room: Tensor

    @classmethod
    def of(
        cls,
        instance: Missions,
        plan: Plan,
        offers: Offers,
        slot: Tensor,
        exists: Tensor,
        lengths: Tensor,
    ) -> "Candidates":
        def select(by_slot: Tensor) -> Tensor:
            chosen = at(by_slot, slot)
            return single(chosen) if chosen.dtype.is_floating else chosen

        tasks = instance.size[0]
        start = Plan._make(x[..., tasks:, None] for x in plan)
        is_used = start.following < tasks
        has_unused_twin = instance.earlier_twins[:, None] & ~is_used[:, :, None, :, 0]
        is_spare = ~is_used & tf.reduce_any(has_unused_twin, axis=-1, keepdims=True)
        return cls(
            slot=slot,
            legal=exists & instance.is_vehicle[:, None, :, None] & ~is_spare,
            offer=Offers._make(map(select, offers)),
            leg=Plan._make(map(select, plan)),
            is_used=is_used,
            is_spare=is_spare,
            finish=single(start.finish),
            busy=single(start.rest + start.length * start.slowness),
            length=lengths[..., None],
            room=start.room,
        )


def of_task(by_task: Tensor, task: Tensor) -> Tensor:
    """Returns the task's entry of `[B, N, ...]`, with axes for rollouts, vehicles and choices."""
    return tf.gather(by_task, task, axis=1)[:, None, None, None]


def fleet_sum(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, axis=2, keepdims=True)
