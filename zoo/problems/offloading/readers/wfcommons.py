"""Reads a workflow in WfCommons's format, WfFormat, in which tasks exchange files.

Files with the same writer and the same readers travel together. An added task takes its turn in the
plan's order, so the files for `RESULTS` join the downlink's queue only when it is taken. A `size`
in version 1.3 or earlier counts as bytes, as in WfCommons's migration tool.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AliasChoices, Field

from zoo.core.options import Waivers
from zoo.errors import first_few, require
from zoo.files.schema import Id, Items, listed
from zoo.problems.offloading.readers import keys
from zoo.problems.offloading.readers.assembly import Edge, Task
from zoo.problems.offloading.readers.schema import Bytes, Part, Seconds, Side

RESULTS = "(results)"
_OBJECTS = listed('[{"id": "a"}]')
Names = Annotated[Items[Id], listed('["a", "b"]')]
Sizes = dict[str, float]
Bundles = dict[tuple[str, tuple[str, ...]], Sizes]
"""Files, grouped by the task that writes them ("" for an input), and by those that read them."""


class File(Part):
    example = '{"id": "a.out", "sizeInBytes": 4000}'
    named_by = ("file", "id")

    id: Id | None = None
    name: Id = ""
    path: Id = ""
    link: Id = ""
    size: Bytes = Field(validation_alias=AliasChoices("sizeInBytes", "size"))


class Run(Part):
    example = '{"id": "a", "runtimeInSeconds": 2}'
    named_by = ("task", "id")

    id: Id | None = None
    time: Seconds | None = Field(None, validation_alias=AliasChoices("runtimeInSeconds", "runtime"))


class Job(Run):
    """A task. Before version 1.5 it holds its own time and `files`, and goes by its `name`."""

    labels = keys.WORKFLOW

    name: Id | None = None
    parents: Names = Field([])
    children: Names = Field([])
    input_files: Names = Field([])
    output_files: Names = Field([])
    files: Annotated[Items[File], _OBJECTS] = Field([])
    pinned: Side | None = None


class Execution(Part):
    example = f'{{"tasks": [{Run.example}]}}'

    tasks: Annotated[Items[Run], _OBJECTS] = Field([])


class Workflow(Part):
    """The whole file, its `workflow` or, from version 1.5, the `specification` within that."""

    example = '{"specification": {"tasks": [...], "files": [...]}, "execution": {"tasks": [...]}}'
    labels = keys.WORKFLOW

    inner: "Workflow | None" = Field(
        None, validation_alias=AliasChoices("workflow", "specification")
    )
    tasks: Annotated[Items[Job], _OBJECTS] = Field(
        [], validation_alias=AliasChoices("tasks", "jobs")
    )
    files: Annotated[Items[File], _OBJECTS] = Field([])
    execution: Execution | None = None


def read_tasks(content: Any, waivers: Waivers) -> tuple[list[Task], list[Edge]]:
    whole = Workflow.read(content, "the workflow", waivers=waivers)
    workflow = whole.inner or whole
    listing = workflow.inner or workflow
    runs = workflow.execution.tasks if workflow.execution else []
    times = _by_id(((run.id, run.time) for run in runs), waivers)
    sizes = _by_id(((file.id or file.name, file.size) for file in listing.files), waivers)
    cited = {name for job in listing.tasks for name in job.parents + job.children}
    by_name = listing is workflow and cited <= {job.name for job in listing.tasks}
    tasks, pairs, reads, writes = [], set(), {}, {}
    for index, job in enumerate(listing.tasks):
        given = job.name if job.id is None or (by_name and job.name) else job.id
        require(given not in (None, ""), f"tasks[{index}] has no 'id'. Give it one.")
        place = f"task '{(name := str(given))}'"
        time = times.get(name, job.time)
        require(time is not None, f"{place} has no runtimeInSeconds. Give it under 'execution'.")
        tasks.append(Task(name, place, seconds=time, pinned=job.pinned))
        pairs |= {(str(x), name) for x in job.parents} | {(name, str(x)) for x in job.children}
        reads[name], writes[name] = _files(job, place, sizes)
    return _with_data(tasks, pairs, _bundles(reads, writes, pairs))


def _by_id(entries: Iterable[tuple[Any, Any]], waivers: Waivers) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in entries:
        if values.get(str(name), value) != value:
            doubt = f"'{name}' is listed twice, with different values. Keep one."
            waivers.require("duplicates", doubt, "the last value is right")
        values[str(name)] = value
    return values


def _files(job: Job, place: str, sizes: Sizes) -> tuple[Sizes, Sizes]:
    """Returns the files that a task reads, and those that it writes."""
    files: dict[str, Sizes] = {"input": {}, "output": {}}
    for link, names in (("input", job.input_files), ("output", job.output_files)):
        for name in map(str, names):
            require(name in sizes, f"{place} uses '{name}', which has no size. Add it to 'files'.")
            files[link][name] = sizes[name]
    for file in job.files:
        name, link = str(file.id or f"{file.path}{file.name}"), str(file.link).lower()
        require(name and link in files, f"{place}: each file needs a name and a link, as 'input'.")
        files[link][name] = file.size
    return files["input"], files["output"]


def _bundles(
    reads: dict[str, Sizes], writes: dict[str, Sizes], pairs: set[tuple[str, str]]
) -> Bundles:
    writers: dict[str, list[str]] = defaultdict(list)
    readers: dict[tuple[str, str, float], list[str]] = defaultdict(list)
    for task, files in writes.items():
        for file, size in files.items():
            writers[file].append(task)
            readers[task, file, size] = []
    for task in sorted(reads):
        for file, size in reads[task].items():
            others = [writer for writer in writers[file] if writer != task]
            parents = [writer for writer in others if (writer, task) in pairs]
            require(
                parents or len(others) < 2,
                f"task '{task}' reads '{file}', which {first_few(others, 3)} all write. List the "
                "right one among its parents.",
            )
            for writer in parents or others:
                readers[writer, file, writes[writer][file]].append(task)
            if not others:
                readers["", file, size].append(task)
    bundles: Bundles = defaultdict(dict)
    for (source, file, size), tasks in readers.items():
        bundles[source, tuple(tasks)][file] = size
    return bundles


def _with_data(
    tasks: list[Task], pairs: set[tuple[str, str]], bundles: Bundles
) -> tuple[list[Task], list[Edge]]:
    """Puts each bundle on a task or on edges. A task of no time holds one that fits neither."""
    carried: dict[tuple[str, str], float | None] = dict.fromkeys(sorted(pairs), 0.0)
    parents = {parent for parent, _ in pairs} | {writer for writer, readers in bundles if readers}
    inputs: Sizes = {}
    outputs: Sizes = {}
    holders: dict[str, str | None] = {}
    # Bundles with fewer readers come first, since an edge with bytes cannot also share a result.
    for writer, readers in sorted(bundles, key=lambda key: (len(key[1]), str(key))):
        size = sum((files := bundles[writer, readers]).values())
        if len(readers) == 1 and writer:
            carried[writer, readers[0]] = size
        elif len(readers) == 1:
            inputs[readers[0]] = size
        elif not readers and writer in parents:
            holders[RESULTS], carried[writer, RESULTS] = "device", size
        else:
            holder = writer
            if not writer or writer in outputs or any(carried.get((writer, x)) for x in readers):
                holder = f"(files {len(holders) + 1}: {min(files)})"
                holders[holder] = None if writer else "device"
                if writer:
                    carried[writer, holder] = size
            outputs[holder] = size
            carried.update(dict.fromkeys(((holder, reader) for reader in readers), None))
    tasks = tasks + [Task(x, x, seconds=0.0, pinned=side) for x, side in holders.items()]
    tasks = [
        task._replace(input_bytes=inputs.get(str(task.id)), output_bytes=outputs.get(str(task.id)))
        for task in tasks
    ]
    return tasks, [Edge(*pair, size) for pair, size in carried.items()]
