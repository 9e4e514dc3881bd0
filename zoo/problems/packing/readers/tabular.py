"""Pods and nodes from tables, with the columns of Alibaba's GPU trace or Kubernetes' quantities."""

import functools

import numpy as np

from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import tables
from zoo.files.tables.cells import GAPS, Cells, column_key
from zoo.kubernetes import objects
from zoo.kubernetes.constraints import MODEL_LABEL, Constraint, Traits
from zoo.problems.packing.instances import MAX_GPUS, MAX_NODES, MAX_PODS, WHOLE_GPU
from zoo.problems.packing.readers.listing import NodeList, PodList

# For CPU and memory: the column of plain numbers, and what a quantity of 1 is in its unit.
_PLAIN = {"cpu": ("cpu_milli", 1000.0), "memory": ("memory_mib", 2.0**-20)}
_GPU_COLUMNS = "num_gpu", "gpu", "gpus"
# A table does not say whose GPUs a node has, so it suits a request for any maker's.
_ANY_MAKE = dict.fromkeys(objects.GPU_RESOURCES, "")
_GPU_INDICES = set(map(str, range(MAX_GPUS)))


def read_pods(table: tables.Table, times: str | None, is_sample: bool) -> PodList:
    columns = _Columns(tables.read_whole([table], MAX_PODS))
    count = len(columns.cells)
    requests = np.column_stack([columns.amount("cpu"), columns.amount("memory"), _gpu(columns)])
    specs = columns.texts("gpu_spec")
    constraints = {spec: _constraint(spec) for spec in set(specs)}
    names = [name or f"row {row}" for row, name in enumerate(columns.names("name", "pod"), 1)]
    nodes = columns.texts("node", "node_name")
    spans = _times(columns, *times.split(",")) if times and count else None
    masks, is_bound = _gpu_masks(columns), np.array(list(map(bool, nodes)))
    if spans is not None and not is_sample and not is_bound.all():
        now = spans[~is_bound, 0].min()
        for pod in np.flatnonzero(is_bound & ((spans[:, 0] > now) | (spans[:, 1] < now))).tolist():
            raise UserError(
                f"pod '{names[pod]}' has a node, but is not running when the first waiting pod "
                "starts. To place a history anew, remove the column of nodes."
            )
    if not is_sample:
        is_shared = (requests[:, 2] % WHOLE_GPU > 0) & (masks == 0)
        if unknown := [names[pod] for pod in np.flatnonzero(is_shared).tolist() if nodes[pod]]:
            warn_once(
                f"Running pods such as '{unknown[0]}' share a GPU, and are assumed to be packed "
                "tightly. To say which GPU each has, add the column gpu_index."
            )
        hint = "" if times else " To let pods depart, name their times with --times."
        columns.warn_of_unused(hint)
    return PodList(names, requests, [constraints[spec] for spec in specs], nodes, spans, masks)


def read_nodes(table: tables.Table) -> NodeList:
    columns = _Columns(tables.read_whole([table], MAX_NODES))
    amounts = columns.amount("cpu"), columns.amount("memory"), columns.whole(*_GPU_COLUMNS)
    resources = np.column_stack([*amounts, columns.whole("pods", "max_pods", default=MAX_PODS)])
    names = [
        name or f"row {row}" for row, name in enumerate(columns.names("name", "sn", "node"), 1)
    ]
    traits = [Traits(_ANY_MAKE | {MODEL_LABEL: model}) for model in columns.texts("model")]
    columns.warn_of_unused()
    return NodeList(names, resources, traits)


class _Columns:
    """Reads columns by any of their names, and remembers which were read."""

    def __init__(self, cells: Cells):
        self.cells = cells
        self._unused = {column_key(name): name for name in cells.rows.column_names}

    def find(self, *names: str) -> str | None:
        found = [self._unused.pop(key) for key in map(column_key, names) if key in self._unused]
        require(len(found) < 2, f"the columns {' and '.join(found)} mean the same. Keep one.")
        return found[0] if found else None

    def names(self, *names: str) -> list[str]:
        if (name := self.find(*names)) is None:
            return [""] * len(self.cells)
        texts, codes = self.cells.categories(name)
        return [texts[code] for code in codes.tolist()]

    def texts(self, *names: str) -> list[str]:
        return ["" if text.lower() in (*GAPS, "<none>") else text for text in self.names(*names)]

    def numbers(self, name: str) -> np.ndarray:
        values = self.cells.strictly(name, self.cells.numbers(name), "number")
        self.refuse(name, values < 0, "is negative")
        return values

    def whole(self, *names: str, default: float = 0) -> np.ndarray:
        if (name := self.find(*names)) is None:
            return np.full(len(self.cells), float(default))
        values = self.numbers(name)
        self.refuse(name, values % 1 > 0, "is not a whole number")
        return np.where(np.isnan(values), default, values)

    def amount(self, resource: str) -> np.ndarray:
        plain, unit = _PLAIN[resource]
        name = self.find(plain, resource) or self.cells.find(plain)
        if column_key(name) == plain:
            values = self.cells.numbers(name).values
            self.refuse(name, ~(values >= 0), "is not a number of 0 or more. For none, write 0")
            return values
        texts, codes = self.cells.categories(name)
        if self.cells.locale.decimal != ".":
            texts = [text.replace(",", ".") for text in texts]
        values = unit * np.array(list(map(objects.quantity, texts)), float)[codes]
        self.refuse(name, np.isnan(values), "is not a quantity such as 0, 500m or 1.5Gi")
        if resource == "memory":
            self.refuse(name, (values > 0) & (values < 1), "is under 1Mi. Add a unit, as in 16Gi")
        return np.asarray(values)

    def refuse(self, name: str, is_faulty: np.ndarray, complaint: str) -> None:
        for row in np.flatnonzero(is_faulty).tolist():
            raise self.cells.fault(name, row, complaint)

    def warn_of_unused(self, hint: str = "") -> None:
        if unused := list(self._unused.values()):
            hint *= any("time" in key or "end" in key for key in self._unused)
            warn_once(
                f"{self.cells.source}: these columns are not used: {first_few(unused, 12)}.{hint}"
            )


def _gpu(columns: _Columns) -> np.ndarray:
    count = columns.whole(*_GPU_COLUMNS, default=np.nan)
    share = columns.whole("gpu_milli", default=np.nan)
    count = np.where(np.isnan(count), share > 0, count)
    share = np.where(np.isnan(share), WHOLE_GPU * (count > 0), share)
    is_sound = np.where(
        count == 1, (share > 0) & (share <= WHOLE_GPU), share == WHOLE_GPU * (count > 0)
    )
    columns.refuse(
        "gpu_milli",
        ~is_sound,
        "must be 0 without a GPU, from 1 to 1000 with one, and 1000 with more",
    )
    return np.asarray(count * share)


def _gpu_masks(columns: _Columns) -> np.ndarray:
    @functools.cache
    def mask(listed: str) -> int:
        # pandas writes 2.0 in a column with gaps.
        parts = [part.strip().removesuffix(".0") for part in listed.split("|") if listed]
        return sum({1 << int(part) for part in parts}) if set(parts) <= _GPU_INDICES else -1

    masks = np.array(list(map(mask, columns.texts("gpu_index"))), int)
    columns.refuse("gpu_index", masks < 0, "is not a list of GPUs such as 0 or 2|3")
    return masks


def _constraint(spec: str) -> Constraint:
    models = sorted({model.strip() for model in spec.split("|")} - {""})
    return Constraint(((MODEL_LABEL, "In", tuple(models)),)) if models else Constraint()


def _times(columns: _Columns, *names: str) -> np.ndarray:
    cells = columns.cells
    start, end = (cells.find(name.strip(), "times") for name in names)
    for name in (start, end):
        columns.find(name)
    if not cells.numbers(start).unreadable.any():
        spans = np.column_stack(
            [cells.strictly(n, cells.numbers(n), "number") for n in (start, end)]
        )
    else:
        spans = np.column_stack([_seconds(cells, start), _seconds(cells, end)])
    cells.complete(start, spans[:, 0], "a time")
    columns.refuse(end, spans[:, 1] < spans[:, 0], f"is before the pod's '{start}'")
    return np.where(np.isnan(spans), np.inf, spans)


def _seconds(cells: Cells, name: str) -> np.ndarray:
    """Returns timestamps as seconds since 1970, with NaN for gaps."""
    days = cells.strictly(name, cells.days(name)[0], "date and time")
    if np.isnan(days).all():
        return days
    seconds = cells.moments(name).values
    if (odd := np.flatnonzero(np.isnan(seconds) & ~np.isnan(days))).size:
        raise cells.fault(name, odd[0], "has an impossible time of day")
    return np.asarray(seconds + 86_400 * np.nanmin(days))
