"""Frame rates, ranges of uplink rates, and replayed traces, through the classical solvers."""

import json

import numpy as np
import pytest

import zoo
from zoo.cli.main import main
from zoo.problems.offloading import generate_app
from zoo.problems.offloading.graphs import MIB

from helpers import APP

SHOWCASE = APP.with_name("translator.gv")
LINK = {"uplink_mbps": 20, "downlink_mbps": 80, "rtt_ms": 30}
# At r Mbps, offloading from a, from b, from c or not at all takes 8 / r + 0.3, 2 / r + 1.2,
# 1 / r + 2.1 or 3 s.
CHAIN = {
    "tasks": [
        {"id": "a", "seconds": 1, "input_bytes": MIB, "output_bytes": MIB / 4},
        {"id": "b", "seconds": 1, "output_bytes": MIB / 8},
        {"id": "c", "seconds": 1},
    ],
    "edges": [["a", "b"], ["b", "c"]],
}


def test_the_showcase_keeps_its_camera_and_screen_and_beats_every_rule(shipped):
    answer = shipped.solve(SHOWCASE, method="exact", iterations=20, **LINK)
    assert answer["optimal"]
    assert {"camera", "screen"}.isdisjoint(answer["offloaded"])
    for rule in ("all_local", "all_remote", "eft", "min_cut"):
        assert answer["latency"] <= shipped.solve(SHOWCASE, method=rule, **LINK)["latency"]
    assert answer["latency"] < 0.2


def test_several_rates_give_a_plan_for_each_and_a_plot(shipped, tmp_path, capsys, figures):
    flags = ["--model=offloading", f"--input={SHOWCASE}", "--method=exact", "--iterations=20"]
    assert main(["solve", *flags, "--uplink_mbps=100,1,10", f"--plot={tmp_path / 'a.png'}"]) == 0
    answer = json.loads(capsys.readouterr().out)
    plans = answer["plans"]
    assert [plan["uplink_mbps"] for plan in plans] == [1, 10, 100]
    for plan in plans:
        alone = shipped.solve(SHOWCASE, method="exact", uplink_mbps=plan["uplink_mbps"])
        assert plan["latency"] == pytest.approx(alone["latency"])
        assert plan["latency"] <= min(plan["all_local_latency"], plan["all_remote_latency"])
    labels = [text.get_text() for text in figures[-1].axes[0].get_legend().texts]
    assert labels[:2] == ["all local", "all remote"]
    assert len(labels) - 2 == len(answer["ranges"]) > 1
    with pytest.raises(zoo.UserError, match="Only solve takes several"):
        zoo.evaluate(shipped, uplink_mbps=[1, 2], instances=2)


def test_the_rates_at_which_the_plan_changes_are_exact(shipped):
    ranges = shipped.solve(CHAIN, method="exact", iterations=2, uplink_mbps=[0.5, 100])["ranges"]
    assert [x["offloaded"] for x in ranges] == [[], ["b", "c"], ["a", "b", "c"]]
    ends = [(x["from_mbps"], x["to_mbps"]) for x in ranges]
    np.testing.assert_allclose(ends, [(0.5, 2 / 1.8), (2 / 1.8, 6 / 0.9), (6 / 0.9, 100)], 1e-9)


def test_a_frame_rate_gets_the_quickest_plan_that_sustains_it(shipped):
    free = shipped.solve(CHAIN, method="exact", uplink_mbps=7)
    assert (free["offloaded"], free["frame_rate"]) == (["a", "b", "c"], pytest.approx(7 / 8))
    for method in ("exact", "min_cut"):
        limited = shipped.solve(CHAIN, method=method, uplink_mbps=7, frame_rate=1)
        assert (limited["offloaded"], limited["frame_rate"]) == (["b", "c"], 1)
    with pytest.raises(zoo.UserError, match=r"sustains 0.875 .* --method=best finds one"):
        shipped.solve(CHAIN, method="all_remote", uplink_mbps=7, frame_rate=1)
    for method in ("exact", "eft"):
        with pytest.raises(zoo.UserError, match=r"No plan can sustain 2 .* most possible is 1\.$"):
            shipped.solve(CHAIN, method=method, uplink_mbps=7, frame_rate=2)
    swept = shipped.solve(CHAIN, method="exact", iterations=2, uplink_mbps=[3, 50], frame_rate=1)
    assert swept["ranges"][1]["from_mbps"] == pytest.approx(8)


def replay(model, folder, table, **flags):
    (folder / "link.csv").write_text(table)
    report = zoo.evaluate(
        model, input=[CHAIN], link_trace=folder / "link.csv", iterations=2, **flags
    )
    return {row["method"]: row["score"]["mean"] for row in report["rows"]}


@pytest.mark.slow
def test_a_trace_worked_by_hand(shipped, tmp_path):
    costs = replay(shipped, tmp_path, "Uplink Mbps;place\n80;a\n80;b\n0,5;c\n0,5;d\n")
    expected = {
        "switch on the last frame": 3 + 0.4 + 16.3 + 3,
        "switch on the last 5": 3 + 0.4 + 16.3 + 5.2,
        "stay local": 4 * 3,
        "stay remote": 2 * 0.4 + 2 * 16.3,
        "best fixed plan": 4 * 3,
        "perfect foresight": 2 * 0.4 + 2 * 3,
    }
    assert costs == pytest.approx({name: total / 4 for name, total in expected.items()})
    # The second frame waits 10 s for the link, and then meets the third one's round trip.
    costs = replay(shipped, tmp_path, "seconds,uplink_mbps,rtt_ms\n0,80,0\n1,0,0\n11,80,500\n")
    assert costs["stay remote"] == pytest.approx((0.4 + 10.9 + 0.9) / 3)
    assert costs["perfect foresight"] == pytest.approx((0.4 + 3 + 0.9) / 3)
    blank = "Seconds,Uplink (Mbps),RTT [ms]\n0,80,0\n1,0,\n11,80,500\n"
    assert replay(shipped, tmp_path, blank) == costs
    # The first row's best plan is never the best at the median round trip.
    costs = replay(shipped, tmp_path, "uplink_mbps,rtt_ms\n4,0\n4,9000\n4,9000\n")
    assert costs["perfect foresight"] == pytest.approx((1.7 + 3 + 3) / 3)


def test_a_sweep_passes_over_a_rate_between_at_which_a_rule_misses_the_frame_rate(shipped):
    flags = {"method": "eft", "uplink_mbps": [5, 100], "frame_rate": 2.105, "iterations": 1}
    plans = shipped.solve(generate_app(12, seed=0), **flags)["plans"]
    assert min(plan["frame_rate"] for plan in plans) >= 2.105


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("rate\n5\n", "no column 'uplink_mbps'"),
        ("uplink_mbps\n5\n-1\n", "row 2.* out of range"),
        ("uplink_mbps\n5\nfast\n", "'fast' is not a number"),
        ("uplink_mbps\n5\n0\n", "Add a column 'seconds'"),
        ("uplink_mbps\n0\n0\n", "no row has a rate above 0"),
        ("seconds,uplink_mbps\n2,5\n1,4\n", "Sort the rows"),
        ("uplink_mbps,ping\n5,30\n", "--ignore=ping"),
        ("uplink_mbps,dl_mbps\n5,30\n", "--ignore=dl_mbps"),
    ],
)
def test_a_faulty_trace_is_refused_by_name(shipped, tmp_path, table, message):
    with pytest.raises(zoo.UserError, match=message):
        replay(shipped, tmp_path, table)


def test_a_flag_of_another_command_is_refused(shipped, tmp_path):
    with pytest.raises(zoo.UserError, match="Only evaluate takes --link_trace"):
        shipped.solve(CHAIN, method="eft", link_trace="link.csv")
    with pytest.raises(zoo.UserError, match="Only solve takes --frame_rate"):
        zoo.evaluate(shipped, frame_rate=30, instances=2)
    with pytest.raises(zoo.UserError, match="Only solve takes --frame_rate"):
        zoo.train("offloading/quick", frame_rate=30, run_dir=tmp_path)
    with pytest.raises(zoo.UserError, match="--device_gflops would have no effect"):
        shipped.solve(CHAIN, method="eft", device_gflops=3)


def test_a_round_trip_delay_makes_the_generated_graphs_apps(shipped):
    generated = shipped.problem.generate(3, 0, shipped.options({"rtt_ms": 20}))
    assert [instance.rules for instance in generated] == ["dataflow"] * 3
