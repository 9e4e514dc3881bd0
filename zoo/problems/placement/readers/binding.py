"""Matching a batch with a model's apps, including apps that the model's profile does not have."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.errors import require, suggest, warn_once
from zoo.files.tables.cells import column_key
from zoo.problems.placement import instances
from zoo.problems.placement.instances import MAX_APPS, Batch, Cluster, Unprofiled
from zoo.problems.placement.solvers import capacity

_MOST_UNPROFILED = 15 * MAX_APPS


def bind(batch: Batch, apps: Sequence[str], slots: int) -> Cluster:
    """Returns the cluster as methods see it, or raises `UserError` if the batch cannot fit."""
    whole = instances.bind(batch, [*apps, *_unprofiled(batch, apps)], slots)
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


def _unprofiled(batch: Batch, apps: Sequence[str]) -> list[str]:
    named = [*batch.containers, *(app for node in batch.nodes for app in node.running)]
    found = {column_key(app): app for app in dict.fromkeys(named)}
    others = [app for key, app in found.items() if key not in set(map(column_key, apps))]
    require(
        len(others) <= _MOST_UNPROFILED,
        f"the batch is over the limit of {_MOST_UNPROFILED} apps that were not profiled.",
    )
    for app in others:
        hint = suggest(app, apps)
        warn_once(
            f"The model's profile has no app '{app}', so it takes its slots and is assumed to "
            f"disturb nobody. {hint if hint.endswith('?') else ''}".strip()
        )
    return others
