"""What a DOT graph stands for, and the refusals where a file may not say what was meant."""

import json
import re

import pytest

from zoo import UserError
from zoo.problems.offloading.readers.dot import parse_dot
from zoo.problems.offloading.readers.files import read_graph

SIZED = "digraph {\n node [size=1, result_size=1]\n%s\n}"
TIMED = "digraph {\n node [seconds=1]\n%s\n}"
TASK = {"id": "a", "size": 1, "result_size": 1}


@pytest.fixture
def read(tmp_path):
    def run(content, ignore=None):
        (tmp_path / "graph").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return read_graph(tmp_path / "graph", ignore=ignore)

    return run


@pytest.mark.parametrize(
    ("body", "edges"),
    [
        ("subgraph p { subgraph s { a } } subgraph q { subgraph s { b } -> c }", ["bc"]),
        ("subgraph p { subgraph s { a } } subgraph s { b } -> c", ["bc"]),
        ("{ subgraph s { a } } { subgraph s { b } -> c }", ["bc"]),
        ("subgraph p { subgraph s { a } } subgraph p { subgraph s { b } -> c }", ["ac", "bc"]),
        ("subgraph p { subgraph s { a } b } -> c", ["ac", "bc"]),
        ("subgraph s { a } -> c -> subgraph s { b }", ["ac", "bc", "ca", "cb"]),
    ],
)
def test_a_subgraphs_name_holds_within_its_parent(body, edges):
    assert [tail + head for tail, head, _ in parse_dot(SIZED % body).edges] == edges


def test_namesakes_among_subgraphs_share_no_defaults(read):
    graph = read(SIZED % "{ subgraph s { node [size=7] a } } subgraph s { b }")
    assert graph.input_bytes.tolist() == [7, 1]


@pytest.mark.parametrize(
    ("kind", "edges", "result"),
    [
        ("strict digraph", "a -> b [size=9] a -> b [size=2]", 2),
        ("strict digraph", "a -> b [size=2] edge [size=9] a -> b", 2),
        ("digraph", "a -> b [size=9] a -> b [size=2]", 9),
        ("digraph", "a -> b [key=k size=9] a -> b [key=k size=2]", 2),
    ],
)
def test_repeated_edges(read, kind, edges, result):
    assert read(f"{kind} {{ node [size=1] {edges} }}").output_bytes.tolist() == [result, 0]


def timed(edge=None, **more):
    tasks = [{"id": "a", "seconds": 1}, {"id": "b", "seconds": 1}]
    return {"tasks": tasks, "edges": [{"from": "a", "to": "b"} | (edge or {})]} | more


@pytest.mark.parametrize(
    ("content", "named", "waiver"),
    [
        (SIZED % "a [size=2]\na [size=3]", "task 'a' is 2 on line 3 and 3 on line 4", "duplicates"),
        (SIZED % "a [result_size=2, ResultSize=3]", "ResultSize of task 'a' is 2", "duplicates"),
        (TIMED % "a -> b [bytes=2, bytes=3]", "bytes of edge number 1 is 2", "duplicates"),
        (SIZED % "db:read [size=2] db:write [size=2]", "db:read, db:write as one task", "ports"),
        (SIZED % "db:read -> a; db:write -> b", "db:read, db:write as one task", "ports"),
        (SIZED % "a [expect_size=5]", "result_size and an expect_size", "expect_size"),
        (SIZED % "a -> b [size=5]", "more than its result_size", "size"),
        (SIZED % "a [local_only=true]", "line 3: task 'a' has the unknown key", "local_only"),
        (SIZED % "a [output_bytes=4]", "task 'a' has output_bytes", "output_bytes"),
        (SIZED % "a -> b [bytes=4]", "a -> b has bytes", "bytes"),
        (TIMED % "a -> b [style=invis]", "a -> b has style=invis", "style"),
        (TIMED % "a -> b [dir=back]", "a -> b has dir=back", "dir"),
        (TIMED % "a [pin=device]", "side with pinned", "pin"),
        (TIMED % "a [pin=true]", "side with pinned", "pin"),
        (TIMED % "a [target=Server]", "side with pinned", "target"),
        (TIMED % "a [pined=device]", "Did you mean 'pinned'", "pined"),
        (TIMED % "a [weight=3]", "unknown key 'weight'", "weight"),
        (TIMED % "a -> b [weight=3000]", "carries as bytes", "weight"),
        (TIMED % "a -> b [data_bytes=3000]", "unknown key 'data_bytes'", "data_bytes"),
        (TIMED % "a -> b [seconds=3]", "a -> b has the unknown key", "seconds"),
        (TIMED % "subgraph { pinned=device; a }", "graph has the unknown key", "pinned"),
        (TIMED % "{ a b } [pinned=device]", "graph has the unknown key", "pinned"),
        (TIMED % "graph [deadline=3]; a", "line 3: the graph has the unknown key", "deadline"),
        (TIMED % "uplink_mbps=20; a", "pass --uplink_mbps", "uplink_mbps"),
        ({"tasks": [TASK | {"expect_size": 5}], "edges": []}, "that differ", "expect_size"),
        ({"tasks": [TASK | {"after": ["b"]}], "edges": []}, "tasks[0] has the unknown", "after"),
        ({"tasks": [TASK | {"pin": "device"}], "edges": []}, "side with pinned", "pin"),
        (timed({"weight": 3000}), "edges[0] has weight=3000", "weight"),
        (timed({"size": 3000}), "unknown key 'size'", "size"),
        (timed(deadline=0), "unknown key 'deadline'", "deadline"),
        (timed(graph={"name": "app", "rttMs": 9}), "pass --rtt_ms", "rttMs"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_what_would_be_lost_is_refused_until_it_is_waived(read, caplog, content, named, waiver):
    with pytest.raises(UserError, match=rf"{re.escape(named)}.* pass --ignore={waiver}\.$"):
        read(content)
    assert read(content, ignore=waiver).ignored == (waiver,)
    assert not caplog.text


@pytest.mark.parametrize("other", [{"nodes": [TASK | {"size": 2}]}, {"links": [["a", "b"]]}])
def test_two_keys_that_mean_the_same_must_agree(read, other):
    with pytest.raises(UserError, match="mean the same but differ"):
        read({"tasks": [TASK], "edges": [], **other})


@pytest.mark.parametrize(
    "body",
    [
        "a [size=2000] a [size=2e3, color=red] b; b [size=5]",
        'a [shape=record, label="<in> x | <out> y"] b -> a:in:n; a:out -> c; b:s -> c; b:e -> d',
        'rankdir=LR; size="7,7"; subgraph cluster { label=server; rank=same; a } a -> b [dir=both]',
        'a [pin=true, pos="1,2!", label=device, group=left, deadline=""] a -> b [size=1, weight=5]',
    ],
)
def test_ordinary_dot_is_read_in_silence(read, caplog, body):
    assert read(SIZED % body).ignored == ()
    assert not caplog.text


def test_simgrids_root_and_end_are_no_tasks(read, caplog):
    graph = read("""digraph {
        a [size="10"] b [size="20"] c [size="30"] d [size="40"]
        root -> a [size="5"]  a -> b [size="6"]  b -> c [size="-1"]  c -> d
        d -> end [size="7"]  root -> end [size="-1.0"]
    }""")
    assert (graph.ids, graph.output_bytes.tolist()) == (tuple("abcd"), [6, 0, 0, 7])
    assert graph.edges.tolist() == [[0, 1], [1, 2], [2, 3]]
    assert not caplog.text


def test_root_and_end_are_tasks_if_they_have_sizes_or_stand_within_the_graph(read):
    assert read(SIZED % "root -> end").ids == ("end", "root")
    with pytest.raises(UserError, match="'end' has no size"):
        read("digraph { a [size=1, result_size=1] end -> a }")
