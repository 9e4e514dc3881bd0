"""Pods and nodes from tables, with the columns of Alibaba's GPU trace or Kubernetes' quantities."""

import functools
import math
import re

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import tables
from zoo.files.tables.cells import GAPS, Cells, column_key
from zoo.kubernetes import resources
from zoo.kubernetes.constraints import (
    HOST_LABEL,
    MODEL_LABEL,
    Constraint,
    Node,
    NodeTable,
    Requirement,
)
from zoo.kubernetes.objects import Template
from zoo.kubernetes.resources import GPU_RESOURCES
from zoo.problems.packing.instances import MAX_GPUS, MAX_NODES, MAX_PODS, WHOLE_GPU
from zoo.problems.packing.readers.listing import NodeList, PodList

# For CPU and memory: the column of plain numbers, and what a quantity of 1 is in its unit.
_PLAIN = {"cpu": ("cpu_milli", 1000.0), "memory": ("memory_mib", 2.0**-20)}
_GPU_COLUMNS = "num_gpu", "gpu", "gpus", *GPU_RESOURCES
_GPU_INDICES = set(map(str, range(MAX_GPUS)))
_OTHER_RESOURCE = re.compile(
    # Names under kubernetes.io are labels.
    r"(?!.*(kubernetes|k8s)\.io/)([\w.-]+\.\w+|rdma)/[\w.-]+|hugepages-\w+|ephemeral-storage"
)
# A column with one of these words in its name probably limits where a pod may run.
_LIMITING = re.compile(
    r"gpu|cpu|mem|storage|affinit|selector|taint|tolerat|cordon|schedulable|spread|priority"
    r"|replica|host_?port|(^|_)(count|quantity)$"
)


def read_pods(table: tables.Table, times: str | None, waivers: Waivers | None) -> PodList:
    """Without `waivers` the pods are only a sample, whose other columns do no harm."""
    columns = _Columns(tables.read_whole([table], MAX_PODS))
    count = len(columns.cells)
    makes = tuple(make for make in GPU_RESOURCES if make in columns.unused)
    requests = np.column_stack([columns.amount("cpu"), columns.amount("memory"), _gpu(columns)])
    template = functools.cache(functools.partial(_template, makes))
    has_gpu = (requests[:, 2] > 0).tolist()
    templates = list(
        map(template, columns.texts("gpu_spec"), has_gpu, columns.other_resources(waivers))
    )
    names = [name or f"row {row}" for row, name in enumerate(columns.names("name", "pod"), 1)]
    nodes = columns.texts("node", "node_name")
    spans = _times(columns, *times.split(",")) if times and count else None
    gpus, is_bound = _stated_gpus(columns), np.array(list(map(bool, nodes)))
    if spans is not None and waivers and not is_bound.all():
        now = spans[~is_bound, 0].min()
        for pod in np.flatnonzero(is_bound & ((spans[:, 0] > now) | (spans[:, 1] < now))).tolist():
            raise UserError(
                f"pod '{names[pod]}' has a node, but is not running when the first waiting pod "
                "starts. To place a history anew, remove the column of nodes."
            )
    if waivers:
        columns.check_unused(
            waivers, "" if times else " To let pods depart, name their times with --times."
        )
    return PodList(names, requests, templates, nodes, spans, gpus)


def read_nodes(table: tables.Table, waivers: Waivers) -> NodeList:
    columns = _Columns(tables.read_whole([table], MAX_NODES))
    # Unless the column says whose GPUs they are, they suit a request for any maker's.
    makes = [make for make in GPU_RESOURCES if make in columns.unused] or GPU_RESOURCES
    main = columns.amount("cpu"), columns.amount("memory"), columns.whole(*_GPU_COLUMNS)
    amounts = np.column_stack([*main, columns.whole("pods", "max_pods", default=MAX_PODS)])
    names = [
        name or f"row {row}" for row, name in enumerate(columns.names("name", "sn", "node"), 1)
    ]
    nodes = []
    rows = zip(
        names,
        amounts.tolist(),
        columns.texts("model"),
        columns.other_resources(waivers),
        strict=True,
    )
    for name, (cpu, mib, gpus, pods), model, others in rows:
        allocatable = {"cpu": cpu, "memory": mib * 2**20, "pods": pods} | dict.fromkeys(makes, gpus)
        nodes.append(Node(name, allocatable | dict(others), {MODEL_LABEL: model, HOST_LABEL: name}))
    columns.check_unused(waivers)
    return NodeList(NodeTable(nodes), amounts)


class _Columns:
    """Reads columns by any of their names, and remembers which were read."""

    def __init__(self, cells: Cells):
        self.cells = cells
        self.unused = {column_key(name): name for name in cells.rows.column_names}

    def find(self, *names: str) -> str | None:
        found = [self.unused.pop(key) for key in map(column_key, names) if key in self.unused]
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
        values = unit * np.array(list(map(resources.quantity, texts)), float)[codes]
        self.refuse(name, np.isnan(values), "is not a quantity such as 0, 500m or 1.5Gi")
        if resource == "memory":
            self.refuse(name, (values > 0) & (values < 1), "is under 1Mi. Add a unit, as in 16Gi")
        return np.asarray(values)

    def refuse(self, name: str, is_faulty: np.ndarray, complaint: str) -> None:
        for row in np.flatnonzero(is_faulty).tolist():
            raise self.cells.fault(name, row, complaint)

    def other_resources(self, waivers: Waivers | None) -> list[tuple[tuple[str, int], ...]]:
        """Returns what each row has of resources such as `hugepages-2Mi`, in columns named so."""
        rows: list[tuple[tuple[str, int], ...]] = [()] * len(self.cells)
        for key in list(filter(_OTHER_RESOURCE.fullmatch, self.unused)):
            if not waivers or waivers.waives(key):
                del self.unused[key]
                continue
            name = self.unused[key]
            values = np.array([resources.quantity(text or "0") for text in self.texts(key)])
            self.refuse(
                name,
                ~np.isfinite(values),
                f"is not a quantity. If the column is no resource, pass --ignore={key}",
            )
            # Only the size of huge pages has capitals.
            resource = re.sub(r"(?<=\d)[kmg]i$", lambda unit: unit[0].title(), key)
            for row in np.flatnonzero(values).tolist():
                rows[row] += ((resource, math.ceil(values[row])),)
        return rows

    def check_unused(self, waivers: Waivers, hint: str = "") -> None:
        for key in list(filter(_LIMITING.search, self.unused)):
            doubt = (
                f"the column '{self.unused.pop(key)}' may limit where pods run, but it is not one "
                "that can be read. Rename it, or give what kubectl writes."
            )
            waivers.require(key, doubt, "it does not")
        if unused := list(self.unused.values()):
            hint *= any("time" in key or "end" in key for key in self.unused)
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


def _stated_gpus(columns: _Columns) -> dict[int, list[int]]:
    # pandas writes 2.0 in a column with gaps.
    parts = {
        pod: {part.strip().removesuffix(".0") for part in listed.split("|")}
        for pod, listed in enumerate(columns.texts("gpu_index"))
        if listed
    }
    for pod in (pod for pod, own in parts.items() if not own <= _GPU_INDICES):
        raise columns.cells.fault("gpu_index", pod, "is not a list of GPUs such as 0 or 2|3")
    return {pod: sorted(map(int, own)) for pod, own in parts.items()}


def _template(
    makes: tuple[str, ...], spec: str, has_gpu: bool, requests: tuple[tuple[str, int], ...]
) -> Template:
    models = tuple(sorted({model.strip() for model in spec.split("|")} - {""}))
    selector = (Requirement(MODEL_LABEL, "In", models),) if models else ()
    return Template(requests, Constraint(selector, makes=makes if has_gpu else ()))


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
