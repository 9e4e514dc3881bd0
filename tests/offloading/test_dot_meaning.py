"""What a DOT graph stands for, and the warnings where a file may not say what was meant."""

import json

import pytest

from zoo import UserError
from zoo.problems.offloading.readers.dot import parse_dot
from zoo.problems.offloading.readers.files import read_graph

SIZED = "digraph {\n node [size=1, result_size=1]\n%s\n}"
TASK = {"id": "a", "size": 1, "result_size": 1}


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "graph").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return read_graph(tmp_path / "graph")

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
    assert graph.size.tolist() == [7, 1]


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
    assert read(f"{kind} {{ node [size=1] {edges} }}").result_size.tolist() == [result, 0]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (SIZED % "a [size=2]\na [size=3]", "size of 'a' is 2 on line 3 and 3 on line 4"),
        (SIZED % "a [result_size=2, ResultSize=3]", "result_size of 'a' is 2"),
        (SIZED % "db:read [size=2] db:write [size=2]", "'db' (read, write)"),
        (SIZED % "db:read -> a; db:write -> b", "'db' (read, write)"),
        (SIZED % "a [expect_size=5]", "result_size of 1 and an expect_size of 5"),
        (SIZED % "a [local_only=true, deadline=3]", "'deadline', 'local_only'"),
        (SIZED % "a -> b [style=invis] b -> c [dir=back]", "a -> b, b -> c"),
        (SIZED % "uplink_mbps=20; a", "Pass --uplink_mbps"),
        ({"tasks": [TASK | {"expect_size": 5}], "edges": []}, "expect_size of 5"),
    ],
    ids=range(9),
)
def test_what_is_lost_is_named(read, caplog, content, named):
    read(content)
    assert named in caplog.text


@pytest.mark.parametrize("other", [{"nodes": [TASK | {"size": 2}]}, {"links": [["a", "b"]]}])
def test_two_keys_that_mean_the_same_must_agree(read, other):
    with pytest.raises(UserError, match="mean the same but differ"):
        read({"tasks": [TASK], "edges": [], **other})


@pytest.mark.parametrize(
    "body",
    [
        "a [size=2000] a [size=2e3, color=red] b; b [size=5]",
        'a [shape=record, label="<in> x | <out> y"] b -> a:in:n; a:out -> c; b:s -> c; b:e -> d',
    ],
)
def test_ordinary_dot_draws_no_warning(read, caplog, body):
    read(SIZED % body)
    assert not caplog.text


def test_simgrids_root_and_end_are_no_tasks(read, caplog):
    graph = read("""digraph {
        a [size="10"] b [size="20"] c [size="30"] d [size="40"]
        root -> a [size="5"]  a -> b [size="6"]  b -> c [size="-1"]  c -> d
        d -> end [size="7"]  root -> end [size="-1.0"]
    }""")
    assert (graph.ids, graph.result_size.tolist()) == (tuple("abcd"), [6, 0, 0, 7])
    assert graph.edges.tolist() == [[0, 1], [1, 2], [2, 3]]
    assert "'root' or 'end' is no task" in caplog.text


def test_root_and_end_are_tasks_if_they_have_sizes_or_stand_within_the_graph(read):
    assert read(SIZED % "root -> end").ids == ("end", "root")
    with pytest.raises(UserError, match="'end' has no size"):
        read("digraph { a [size=1, result_size=1] end -> a }")
