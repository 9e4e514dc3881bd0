import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.files import tables
from zoo.problems.placement import PROBLEM, generate_profile, instances
from zoo.problems.placement.instances import Options
from zoo.problems.placement.readers import binding, files
from zoo.problems.placement.readers.profile import read_profile
from zoo.problems.placement.solvers import mixes

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "placement"
CLUSTER = json.loads((DATA / "cluster.json").read_text())
APPS = ["redis", "mms", "checksum", "isr", "ycsb_a", "ycsb_b", "scenedetect"]


def bound(content, **options):
    return instances.bind(files.parse_batch(content, Options(**options)), APPS, 8)


def profile_of(path, text):
    path.write_bytes(text.encode())
    return read_profile([PROBLEM.read(path, Options())])


def test_every_key_of_a_batch():
    cluster = bound(CLUSTER, max_replicas=4, min_throughput=0.3)
    assert cluster.names[2:4] == ["rack1-c", "rack2-a"]
    assert cluster.slots.tolist() == [8, 8, 8, 8, 8, 3]
    assert cluster.running[0].tolist() == [1, 0, 0, 0, 0, 0, 2]
    assert cluster.containers.tolist() == [2, 5, 3, 4, 0, 0, 2]
    assert cluster.limits[0].tolist() == [4, 2, 4, 0, 4, 4, 4]
    assert cluster.min_throughput == 0.4
    assert [APPS[app] for app in cluster.app_order[:3]] == ["mms", "isr", "redis"]


def test_a_batch_as_people_type_it():
    cluster = bound({"Nodes": 2.0, "containers": {"Redis": np.int64(1), "YCSB A": 2}, "slots": 3})
    assert (cluster.containers.tolist(), cluster.slots.tolist()) == ([1, 0, 0, 0, 2, 0, 0], [3, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"containers": {"rediss": 1}}, "no app 'rediss'. Did you mean 'redis'?"),
        ({"containers": {"redis": -1}}, "containers of 'redis' must be a whole number"),
        ({"containers": {"redis": 1.5}}, "not 1.5"),
        ({"containers": {"redis": True}}, "not True"),
        ({"containers": {"redis": 1, "REDIS": 2}}, "differ only in case"),
        ({"containers": [1, 2]}, "must be an object by app"),
        ({"containers": dict.fromkeys(APPS, 20_000)}, "limit of 100,000 containers"),
        ({"nodes": [27]}, "without brackets"),
        ({"nodes": 0}, "from 1 to 20,000"),
        ({"nodes": range(20_001)}, "from 1 to 20,000"),
        ({"nodes": 10**12}, "from 1 to 20,000"),
        ({"nodes": ["a", "a"]}, "two nodes are named 'a'"),
        ({"nodes": [{"name": "a", "runing": {}}]}, "Did you mean 'running'?"),
        ({"nodes": [{"name": "a", "running": {"x": 1}}]}, "node 'a': the model's profile has no"),
        ({"nodes": [{"name": "a", "running": {"x": -1}}]}, "node 'a': running of 'x' must be"),
        ({"nodes": [{"slots": "many"}]}, "nodes[0]: slots must be a whole number"),
        ({"max_replicas": {"redis": 0}}, "max_replicas of 'redis' must be a whole number from 1"),
        ({"slots": 12}, "12 slots, 4 more than"),
        ({"max_replica": 1}, "Did you mean 'max_replicas'?"),
        ({"allowed_nodes": {"redis": [7]}}, "there is no node '7'"),
        ({"min_throughput": float("nan")}, "min_throughput must be a number"),
    ],
)
def test_a_faulty_batch(change, message):
    with pytest.raises(zoo.UserError) as raised:
        bound({"nodes": 3, "containers": {"redis": 1}} | change)
    assert message in str(raised.value)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["edge", "redis"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "slots", "running", "redis"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(st.sampled_from([*CLUSTER, "slots"]), ANY_JSON)
def test_a_damaged_batch_is_read_or_refused_with_a_message(key, value):
    try:
        assert bound(CLUSTER | {key: value}).running.min() >= 0
    except zoo.UserError as error:
        assert str(error).endswith((".", "?"))  # noqa: PT017


@given(damaged(DATA / "cluster.json"))
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "damaged-batch.json"
    path.write_bytes(content)
    try:
        batch = files.read_batch(path, Options())
    except zoo.UserError as error:
        assert str(error).endswith((".", "?"))  # noqa: PT017
        return
    assert min(batch.containers.values()) >= 0
    assert all(0 <= node < len(batch.nodes) for x in batch.allowed_nodes.values() for node in x)
    assert len({node.name for node in batch.nodes}) == len(batch.nodes)


def test_a_profile_as_a_spreadsheet_saves_it(tmp_path):
    clean = (DATA / "profile.csv").read_text()
    header, rows = clean.split("\n", 1)
    saved = f"\ufeffProfile of March\n\n{header.upper()}\n{rows}"
    saved = saved.replace(",", ";").replace(".", ",").replace(";0;", ";;").replace("\n", "\r\n")
    first, second = profile_of(tmp_path / "a.csv", clean), profile_of(tmp_path / "b.csv", saved)
    assert [app.lower() for app in second.apps] == first.apps
    np.testing.assert_array_equal(first.mixes, second.mixes)
    np.testing.assert_array_equal(first.rates, second.rates)


def test_repeats_are_averaged_and_a_whole_profile_is_recognised(tmp_path):
    rows = "n_a,n_b,t_a,t_b\n1,0,1,0\n0,1,,1\n2,0,0.8,\n0,2,,0.7\n1,1,0.5,0.9\n1,1,0.7,\n"
    profile = profile_of(tmp_path / "p.csv", rows)
    assert (profile.is_complete, profile.slots) == (True, 2)
    assert profile.rates[profile.mixes.tolist().index([1, 1])] == pytest.approx([0.6, 0.9])
    assert len(profile.mixes) == mixes.count_mixes(2, 2) - 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "the columns n_APP"),
        ("n_a,n_b,t_a\n1,0,1\n", "a column 'n_b' but no 't_b'"),
        ("n_a,t_a\n1.5,1\n", "data row 1, column 'n_a': '1.5' is not a whole number"),
        ("n_a,t_a\n1,1\n2,fast\n", "data row 2, column 't_a': 'fast' is not a number"),
        ("n_a,t_a\n1,5200\n", "divided by its throughput when alone"),
        ("n_a,n_b,t_a,t_b\n1,0,1,\n", "no row measures 'b'"),
        ("n_a,t_a\n1,1\n3,0.5\n", "2 distinct mixes are too few"),
        ("n_a,n_b,t_a,t_b\n40,40,1,1\n", "over the limit of 64 on a node"),
        ("n_a,t_a\n1,19.5\n2,12\n", "'a' runs at 19.5 in its mixes of 1"),
        ("n_a,t_a\n1,1\n2,1\n4,0.5\n8,0.2\n", "all 8 mixes of up to 8"),
        ("n_a,t_a\n", "no rows"),
    ],
)
def test_a_faulty_profile(tmp_path, text, message):
    with pytest.raises(zoo.UserError) as raised:
        profile_of(tmp_path / "p.csv", text)
    assert message in str(raised.value)


@given(st.integers(1, 12), st.integers(2, 20), st.integers(0, 1000))
def test_generated_profiles_read_back(apps, slots, seed):
    profile = read_profile([tables.from_python(generate_profile(apps, slots, 400, seed))])
    assert (len(profile.apps), profile.slots) == (apps, slots)
    assert (np.isnan(profile.rates) == (profile.mixes == 0)).all()


def test_tables_are_joined_without_their_other_columns_and_solo_rows_are_implied():
    first = {
        "n_a": [2, 0],
        "n_b": [0, 2],
        "t_a": [0.8, None],
        "t_b": [None, 0.7],
        "note": ["", "x"],
    }
    second = {"T_B": [0.9], "n_b": [1], "n_a": [1], "t_a": [0.6]}
    profile = read_profile([tables.from_python(first), tables.from_python(second)])
    assert profile.is_complete
    assert profile.rates[profile.mixes.tolist().index([1, 1])].tolist() == [0.6, 0.9]
    assert profile.rates[profile.mixes.tolist().index([0, 1]), 1] == 1


def test_the_public_profiles(public_data):
    def read(name):
        return read_profile([tables.open_table(public_data / "placement" / name)])

    seven, nine, table = map(
        read, ["profile_7apps.csv", "profile_9apps.csv", "throughput_table.csv"]
    )
    assert (seven.apps, len(seven.mixes), seven.is_complete) == (APPS, 1324, False)
    assert (len(nine.apps), nine.slots, table.is_complete) == (9, 8, True)


@pytest.mark.parametrize(
    ("keys", "replicas", "floor"),
    [
        ({"max_replicas": 3}, [2, 2], 0.5),
        ({"max_replicas": {"mms": 1, "redis": 3}}, [2, 1], 0.5),
        ({"min_throughput": 0}, [2, 2], 0.5),
        ({"max_replicas": 1, "min_throughput": 0.6}, [1, 1], 0.6),
        ({"max_replicas": {}}, [2, 2], 0.5),
    ],
)
def test_the_stricter_of_a_flag_and_a_key_holds(keys, replicas, floor):
    batch = {"nodes": 2, "containers": {"redis": 4}, **keys}
    cluster = bound(batch, max_replicas=2, min_throughput=0.5)
    assert (cluster.max_replicas[:2].tolist(), cluster.min_throughput) == (replicas, floor)


def unprofiled(content, **options):
    return binding.bind(files.parse_batch(content, Options(**options)), APPS, 8).unprofiled.apps


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("reddis", "redis"),
        ("REDDIS", "redis"),
        ("redis-primary", "redis"),
        ("irs", "isr"),
        ("ycsb-b", "ycsb_b"),
        ("scene_detect", "scenedetect"),
    ],
)
def test_a_near_miss_of_an_app_is_refused(name, meant):
    new = {"nodes": 1, "containers": {name: 4}}
    for batch in (new, {"nodes": [{"running": {name: 1}}], "containers": {}}):
        with pytest.raises(zoo.UserError, match=f"Did you mean '{meant}'.*--ignore={name}"):
            unprofiled(batch)
        assert unprofiled(batch, ignore=f"other, {name}") == [name]


def test_another_app_is_refused_only_under_a_floor():
    names = ["nginx", "postgres", "dns", "kafka", "web", "fluentd"]
    batch = {"nodes": 1, "containers": dict.fromkeys(names, 1)}
    assert unprofiled(batch) == names
    with pytest.raises(zoo.UserError, match=f"cannot be promised.*--ignore={','.join(names)}"):
        unprofiled(batch, min_throughput=0.5)
    assert unprofiled(batch, min_throughput=0.5, ignore=names) == names


@pytest.mark.parametrize(
    ("row", "name"), [((30, 1, 0.5, 0.5), "fullest_mix"), ((3, 0, 0.5, 0.7), "stray_throughputs")]
)
def test_a_row_that_looks_mistyped_is_refused(row, name):
    rows = [(a, b, 0.9, 0.8) for a in range(1, 5) for b in range(1, 4)]

    def table(last):
        columns = zip(*rows, last, strict=True)
        names = "n_a", "n_b", "t_a", "t_b"
        return [tables.from_python(dict(zip(names, map(list, columns), strict=True)))]

    with pytest.raises(zoo.UserError, match=f"data row 13.*--ignore={name}"):
        read_profile(table(row))
    assert len(read_profile(table(row), [name]).mixes) == 13
    assert len(read_profile(table((3, 0, 0.5, 1))).mixes) == 13


def test_the_extender_takes_limits_only_as_preferences_that_were_asked_for():
    def ranker(**flags):
        return PROBLEM.ranker(zoo.load("placement"), Options(**flags), "app")

    for limit in ({"max_replicas": 1}, {"min_throughput": 0.5}):
        with pytest.raises(zoo.UserError, match="--ignore=enforcement"):
            ranker(**limit)
        assert ranker(**limit, ignore="enforcement")
