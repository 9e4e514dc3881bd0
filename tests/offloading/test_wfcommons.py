"""Workflows in WfCommons's format."""

import json
import random
import re

import pytest

from zoo import UserError
from zoo.problems.offloading.graphs import FREE
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.readers.files import parse_graph, read_graph
from zoo.problems.offloading.solution import Plan, describe

from helpers import APP

EXAMPLE = APP.with_name("workflow.json")


def draw(seed):
    """Returns each task's (seconds, parents, inputs, outputs), and each file's size."""
    rng, tasks, writer = random.Random(seed), {}, dict.fromkeys(["in0", "in1", "in2"])
    for name in "abcdefg"[: rng.randint(1, 7)]:
        inputs = [file for file in writer if rng.random() < 0.3]
        outputs = [f"{name}{index}" for index in range(rng.randint(0, 3))]
        parents = [task for task in tasks if rng.random() < 0.3]
        tasks[name] = rng.randint(0, 9), parents, inputs, outputs
        writer |= dict.fromkeys(outputs, name)
    return tasks, {file: rng.randint(0, 9) * 1000 for file in writer}


def recent(tasks, sizes):
    listed = [
        {"id": name, "name": "step", "parents": parents, "inputFiles": ins, "outputFiles": outs}
        for name, (_, parents, ins, outs) in tasks.items()
    ]
    files = [{"id": file, "sizeInBytes": size} for file, size in sizes.items()]
    runs = [{"id": name, "runtimeInSeconds": task[0], "avgCPU": 9} for name, task in tasks.items()]
    workflow = {"specification": {"tasks": listed, "files": files}, "execution": {"tasks": runs}}
    return {"schemaVersion": "1.5", "author": {"name": "x"}, "workflow": workflow | {"repo": "x"}}


def early(tasks, sizes, time="runtimeInSeconds", size="sizeInBytes"):
    listed = [
        {"name": name, "id": f"ID{name}", "type": "compute", "cores": 1, time: seconds}
        | {"parents": parents, "files": []}
        for name, (seconds, parents, _, _) in tasks.items()
    ]
    for task, (*_, ins, outs) in zip(listed, tasks.values(), strict=True):
        for link, files in (("input", ins), ("output", outs)):
            task["files"] += [{"name": file, "link": link, size: sizes[file]} for file in files]
    return {"wms": {"name": "x"}, "workflow": {"makespan": 1, "tasks": listed[::-1]}}


def columns(graph):
    keys = "seconds", "input_bytes", "output_bytes", "pinned", "edges", "edge_bytes"
    return graph.ids, [getattr(graph, key).tolist() for key in keys]


@pytest.mark.parametrize("seed", range(60))
def test_each_file_crosses_the_link_once_if_the_other_side_needs_it(seed):
    tasks, sizes = draw(seed)
    graph = parse_graph(recent(tasks, sizes))
    assert columns(parse_graph(early(tasks, sizes))) == columns(graph)
    assert columns(parse_graph(early(tasks, sizes, "runtime", "size"))) == columns(graph)
    for name, (_, parents, _, _) in tasks.items():
        assert set(parents) <= {graph.ids[x] for x in graph.parents[graph.ids.index(name)]}

    rng = random.Random(seed)
    remote = {name: rng.random() < 0.5 for name in tasks}
    written = {file: remote[name] for name, task in tasks.items() for file in task[3]}
    expected = {False: 0, True: 0}
    for file, size in sizes.items():
        needed = {remote[name] for name, task in tasks.items() if file in task[2]} or {False}
        for side in needed - {written.get(file, False)}:
            expected[side] += size

    offload = []
    for task in graph.index_order:
        if (name := graph.ids[task]) not in remote:  # An added task stays with its files' writer.
            remote[name] = graph.pinned[task] == FREE and remote[graph.ids[graph.parents[task][0]]]
        offload.append(remote[name])
    # When only one link takes any time, the latency shows the bytes that it has carried.
    idle = parse_graph(recent({name: (0, *task[1:]) for name, task in tasks.items()}, sizes))
    for side, (up, down) in {True: (8, 1e15), False: (1e15, 8)}.items():
        instance = Instance(idle, Platform(uplink_mbps=up, downlink_mbps=down))
        answer = describe(instance, Plan(graph.index_order, offload))
        assert answer["latency"] * 2**20 == pytest.approx(expected[side], abs=1e-3)
    assert graph.seconds.sum() == sum(task[0] for task in tasks.values())


def test_the_example():
    graph = read_graph(EXAMPLE)
    assert graph.ids[:2] == ("(files 2: lens.cal)", "(results)")
    assert graph.pinned.tolist() == [0, 0] + [FREE] * 6
    assert graph.seconds.sum() == 123
    sent = {name: size for name, size in zip(graph.ids, graph.output_bytes, strict=True) if size}
    assert sent == {graph.ids[0]: 2e6, "stitch": 1.6e6, "tag": 200, "shrink": 6e4}


def test_a_file_that_several_tasks_write_comes_from_the_parent():
    tasks = {"a": (1, [], [], ["f"]), "b": (1, [], [], ["f"]), "c": (1, ["b"], ["f"], [])}
    assert parse_graph(recent(tasks, {"f": 5})).edges.tolist() == [[1, 2]]
    with pytest.raises(UserError, match="'c' reads 'f', which a, b all write"):
        parse_graph(recent(tasks | {"c": (1, [], ["f"], [])}, {"f": 5}))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"runtimeInSeconds": 40, ', "", "task 'left' has no runtimeInSeconds"),
        ('"runtimeInSeconds": 40', '"runtimeInSeconds": -1', "a plain number of seconds"),
        ('"id": "lens.cal"', '"id": "lens"', "uses 'lens.cal', which has no size"),
        ('"id": "left.log"', '"id": "left.jpg"', "'left.jpg' is listed twice"),
        ('"parents": []', '"parents": ["nobody"]', "names 'nobody'"),
        ('"parents": []', '"parents": ["tag"]', "cycle"),
        ('"parents": []', '"parents": [], "deadline": 5', "--ignore=deadline"),
        ('"parents": []', '"parents": [], "pinned": "cloud"', "pinned to 'cloud'"),
        ('"schemaVersion"', '"rtt_ms": 5, "schemaVersion"', "pass --rtt_ms"),
    ],
)
def test_faults_are_named(old, new, named):
    with pytest.raises(UserError, match=re.escape(named)):
        parse_graph(json.loads(EXAMPLE.read_text().replace(old, new)))
