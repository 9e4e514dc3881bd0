"""Matching a batch with a model's apps, including apps that the model's profile does not have."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.problems.placement import instances
from zoo.problems.placement.instances import Batch, Cluster, Unprofiled
from zoo.problems.placement.readers.unprofiled import find_unprofiled
from zoo.problems.placement.solvers import capacity


def bind(batch: Batch, apps: Sequence[str], slots: int) -> Cluster:
    """Returns the cluster as methods see it, or raises `UserError` if the batch cannot fit."""
    whole = instances.bind(batch, [*apps, *find_unprofiled(batch, apps)], slots)
    added = capacity.fit(whole) - whole.running
    own, others = slice(len(apps)), slice(len(apps), None)
    # An app without constraints can take any slots that are left. The others' are set aside now.
    could_take = np.minimum(whole.slots[:, None], whole.running + whole.containers)
    is_constrained = (whole.limits < could_take).any(axis=0)
    reserved = (added * is_constrained)[:, others]
    waiting = (whole.containers * ~is_constrained)[others]
    missing = whole.containers - added.sum(axis=0)
    missing[others] *= is_constrained[others]
    left_out = dict(zip(whole.apps, missing.tolist(), strict=True))
    return dataclasses.replace(
        whole,
        apps=apps,
        slots=whole.slots - (whole.running[:, others] + reserved).sum(axis=1),
        running=whole.running[:, own],
        containers=added[:, own].sum(axis=0),
        max_replicas=whole.max_replicas[own],
        allowed=whole.allowed[:, own],
        unprofiled=Unprofiled(whole.apps[others], whole.running[:, others], reserved, waiting),
        left_out={app: count for app, count in left_out.items() if count},
    )
