from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.core.methods import Budget
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.instances import Options
from zoo.problems.balancing.judge import BalancingJudge
from zoo.problems.balancing.solvers import rules


def read(folder, text, rates="1,2", **options):
    (folder / "trace.csv").write_bytes(text.encode())
    return PROBLEM.read(folder / "trace.csv", Options(rates, **options))


@pytest.mark.parametrize(
    "text",
    [
        "arrival,size\n10,4\n11.5,2.5\n3610,1\n",
        "\ufeffJobs of Monday\r\n\r\nArrival;SIZE\r\n10;4\r\n11,5;2,5\r\n3.610;1\r\n",
        "arrival,size\n2024-02-28 23:59:59,4\n2024-02-29T00:00:00.5,2.5\n2024-02-29 00:59:59Z,1\n",
        "arrival,size\n2024-3-1 09:00+01:00,4\n2024-3-1 8:00:01.5 UTC,2.5\n2024-3-1 04:00-0500,1\n",
        "arrival;size\n31.01.2024 12:00;4\n31.01.2024 12:00:01,5;2,5\n31.01.2024 13:00;1\n",
        "arrival,size\n1/31/2024 12:00 PM,4\n1/31/2024 12:00:01.5 PM,2.5\n1/31/2024 1:00 PM,1\n",
        "arrival,size\n23:59:59,4\n00:00:00.5,2.5\n0:59:59,1\n",
        "arrival,size\n2024-3-1 9:00+01,4\n2024-3-1 8:00:01.5 GMT,2.5\n2024-3-1 9:00+00,1\n",
        "Host,a\nDay,Monday\narrival,size\n10,4\n11.5,2.5\n3610,1\n",
        "job,arrival,size\na,10,4\nb,11.5,2.5\nc,3610,1\nTotal,3631.5,7.5\n",
        "arrival,size\n08:00:00,4\n08:00:01.5,2.5\n9:00,1\n",
    ],
)
def test_a_trace_as_people_save_it(tmp_path, text):
    trace = read(tmp_path, text)
    assert (trace.arrival.tolist(), trace.size.tolist()) == ([0, 1.5, 3600], [4, 2.5, 1])


def lwl(trace, seed=0):
    return solution.as_method(rules.RULES["lwl"])(trace, Budget(seed=seed))


@pytest.mark.parametrize("gap", ["", "-", "NA"])
def test_an_empty_column_of_estimates_means_that_there_are_none(tmp_path, gap):
    trace = read(tmp_path, f"arrival,size,Estimate\n1,4,{gap}\n2,5,{gap}\n")
    assert (trace.has_estimates, trace.estimate.tolist()) == (False, [1, 1])


def test_a_job_without_an_estimate_gets_the_usual_one(tmp_path):
    trace = read(tmp_path, "arrival,size,estimate\n1,4,1e9\n2,5,3\n3,5,2\n4,5,\n")
    assert trace.estimate.tolist() == [1e9, 3, 2, 3]


@pytest.mark.parametrize(
    "name",
    [
        "estimated_size",
        "Size estimate",
        "estSize",
        "predicted",
        "Estimates",
        "size (est.)",
        "planned_size",
    ],
)
def test_estimates_under_another_name_are_used(tmp_path, name):
    trace = read(tmp_path, f"arrival,size,{name}\n0,100,1\n0,1,100\n0,1,1\n", rates="1,1")
    assert lwl(trace)["mean_jct"] == pytest.approx(202 / 3)


@pytest.mark.parametrize("names", ["expected_cost,id", "est_ms,id", "predicted,guess"])
def test_a_column_that_may_hold_estimates_needs_a_flag(tmp_path, names):
    text = f"arrival,size,{names}\n0,4,1,2\n"
    with pytest.raises(zoo.UserError, match="pass --estimate=size"):
        read(tmp_path, text)
    assert read(tmp_path, text, estimate="size").estimate.tolist() == [4]


def test_other_columns_are_not_taken_for_estimates(tmp_path):
    trace = read(tmp_path, "arrival,size,request_id,dest,predicted_class\n0,4,1,2,cat\n")
    assert trace.estimate.tolist() == [4]


def test_the_seed_draws_the_noise_of_a_file():
    trace = PROBLEM.parse({"arrival": range(200), "size": [2.5] * 200}, Options("1,2", noise=1))
    assert lwl(trace, seed=1) == lwl(trace, seed=1) != lwl(trace, seed=2)


def test_a_request_that_never_reached_a_server_is_left_out(tmp_path, caplog):
    rows = [("00", "2.000"), ("00", "-"), ("01", "1.000"), ("07", "1.000")]
    text = "".join(f"04/Mar/2026:10:00:{second} +0100,{size}\n" for second, size in rows)
    trace = read(tmp_path, "arrival,size\n" + text, rates="1")
    answer = lwl(trace)
    assert answer["mean_jct"] == pytest.approx(5 / 3)
    assert (answer["servers"], answer["rows_left_out"]) == ([0, None, 0, 0], 1)
    assert "1 of the 4 rows was left out" in caplog.text
    assert solution.in_arrival_order(trace, answer).tolist() == [0, 0, 0]


def refused_unless_waived(folder, text, name):
    """Returns the trace as it is read under `--ignore=name`."""
    with pytest.raises(zoo.UserError, match=f"pass --ignore={name}"):
        read(folder, text)
    trace = read(folder, text, ignore=f"other, {name.upper()}")
    assert lwl(trace)["ignored"] == [name]
    return trace


@pytest.mark.parametrize("gap", ["", "NA", "-1"])
def test_a_job_of_unknown_size_is_left_out_only_on_request(tmp_path, gap):
    text = f"arrival,size\n1,{gap}\n2,3\n"
    assert refused_unless_waived(tmp_path, text, "missing_sizes").size.tolist() == [3]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ('10.0.0.1 - - [04/Mar/2026:10:00:00 +0100] "GET / HTTP/1.1" 200 5 "-" "curl"', "access"),
        ('[2026-03-04T10:00:00.310Z] "POST /a HTTP/2" 204 - 154 0 226 100', "access"),
        ("Mar  4 10:00:00 lb haproxy[7]: 10.0.0.1:3 [04/Mar/2026:10:00:00.6] in be/a", "HAProxy"),
        ("10.0.0.1:3 [04/Mar/2026:10:00:00.655] in be/a 10/0/30/69/109 200 27", "HAProxy"),
    ],
)
def test_a_raw_log_is_named(tmp_path, line, kind):
    with pytest.raises(zoo.UserError, match=f"{kind} log, and a table is needed"):
        read(tmp_path, f"{line}\n" * 3)


def test_the_report_says_what_it_assumes():
    def notes(**options):
        trace = PROBLEM.parse({"arrival": [0, 1], "size": [2, 3]}, Options("1", **options))
        paired = {"against_best_rule": {"margin": None}}
        report = {"rows": [paired], "best_rule": "lwl"}
        return " ".join(BalancingJudge([trace], "").findings(report)["notes"])

    assert "one job at a time" in notes(noise=1)
    assert "exact size" in notes()
    assert "exact size" not in notes(noise=1) + notes(estimate="none")


def test_typed_timestamps_and_other_column_names():
    moments = np.array(["2024-01-01T00:00:00.25", "2024-01-02T00:00:01"], "datetime64[ms]")
    table = {"when": moments, "tokens": [1, 2], "guess": [3, 4]}
    trace = PROBLEM.parse(table, Options([1], arrival="when", size="tokens", estimate="guess"))
    assert (trace.arrival.tolist(), trace.estimate.tolist()) == ([0, 86_400.75], [3, 4])


def test_durations_and_stated_date_orders(tmp_path):
    table = {"arrival": np.array([0, 1500], "timedelta64[ms]"), "size": [1, 2]}
    assert PROBLEM.parse(table, Options([1])).arrival.tolist() == [0, 1.5]
    for order, first, second in (
        ("ymd", "25/03/04", "25/03/05"),
        ("mdy", "01.02.2025", "01.03.2025"),
    ):
        trace = read(
            tmp_path, f"arrival,size\n{first} 23:59,2\n{second} 0:01,2\n", date_order=order
        )
        assert trace.arrival.tolist() == [0, 120]


@given(st.permutations(range(6)))
def test_answers_follow_the_tables_order(order):
    table = {"arrival": list(order), "size": [1] * 6}
    trace = PROBLEM.parse(table, Options("1,1,1"))
    assert solution.describe(trace, rules.round_robin(trace))["servers"] == [n % 3 for n in order]


@pytest.mark.parametrize("rates", ["0.5,2", "0.5, 2", "0,5;2", "0.5 2", [0.5, 2]])
def test_rates(rates):
    assert Options(rates).server_rates().tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("arrival,size\n1,2\n2,-3\n", {}, "data row 2, column 'size': '-3' is negative"),
        ("arrival,size\n1,2\n2,x\n", {}, "data row 2, column 'size': 'x' is not a number"),
        ("arrival,size\n1,-\n", {}, "holds no size"),
        ("arrival,size\n1,2\n2,2\nsoon,3\n", {}, "'soon' is not a number or a timestamp"),
        ("arrival,size\n2024-01-01 25:00,2\n", {}, "is not a number or a timestamp"),
        ("arrival,size\n01/02/2024 10:00,2\n02/02/2024 10:00,2\n", {}, "--date_order"),
        ("arrival,size\n9:00:01,2\n9:00:02,2\n9:0003,2\n", {}, "data row 3"),
        ("arrival,size\n25/03/04 23:59,2\n25/03/05 0:01,2\n", {}, "year first or last"),
        ("arrival,size\n20250304095959,2\n", {}, "looks like a timestamp"),
        ("arrival,size\n202503040959,2\n202503041000,2\n", {}, "looks like a timestamp"),
        ("arrival,size\n59:58.4,2\n00:01.7,2\n", {}, "has only minutes and seconds"),
        ("arrival,size\n1,2\n", {"estimate": "guess"}, "Name one with --estimate"),
        ("arrival,size\n1,2\n", {"rates": "1,5 2,5"}, "mixes separators"),
        ("time,size\n1,2\n", {}, "there is no column 'arrival'. The columns are: time, size"),
        ("arrival,size\n", {}, "no jobs"),
        ("arrival,size\n1,2\n", {"rates": None}, "--rates"),
        ("arrival,size\n1,2\n", {"rates": "1,0"}, "server 1 has the rate 0"),
        ("arrival,size\n1,2\n", {"rates": "1,nan"}, "server 1 has the rate nan"),
        ("arrival,size\n1,2\n", {"rates": "fast"}, "rates must be numbers"),
        ("arrival,size\n1,2\n", {"rates": [1] * 257}, "1 to 256 servers"),
        ("arrival,size\n1,2\n", {"setting": "ten_unifrom"}, "must be 'ten_uniform', "),
    ],
)
def test_a_faulty_trace(tmp_path, text, options, message):
    with pytest.raises(zoo.UserError) as raised:
        read(tmp_path, text, **options)
    assert message in str(raised.value)


def test_an_overload_is_warned_of(monkeypatch):
    warnings = []
    monkeypatch.setattr("zoo.problems.balancing.readers.files.warn_once", warnings.append)
    for rates in ("2,2", "1,1"):
        PROBLEM.parse({"arrival": range(30), "size": [3] * 30}, Options(rates))
    assert ["the load is 1.5" in each for each in warnings] == [True]


def test_large_numbers_are_no_timestamps(tmp_path):
    trace = read(tmp_path, "arrival,size\n20100500,4\n20100512,1\n")
    assert trace.arrival.tolist() == [0, 12]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("date,time,size\n2025-06-02,09:00:10,4\n2025-06-03,09:00:00,4\n", "time"),
        ("date,time,size\n2025-06-02,09:00:10,4\n2025-06-03,09:00:00,4\n", "date"),
        ("Datum;Zeit;size\n30.06.2025;9:00:10;4\n01.07.2025;9:00;4\n", "zeit"),
        ("due,day,t,size\n2026-01-01,2 Jun 25,9:00:10 AM,4\n2026-01-01,3 Jun 25,9:00 AM,4\n", "t"),
        ("t,size\nMon Mar  3 08:15:10 2025,4\nTue Mar 04 08:15:00 2025,4\n", "t"),
        ("t,size\nMon Mar 3 08:15:10 UTC 2025,4\nTue Mar 4 09:15:00 +0100 2025,4\n", "t"),
        ("t,size\n[Mon Mar 03 08:15:10.0 2025],4\nTue Mar 4 07:15:00 2025 -0100,4\n", "t"),
    ],
)
def test_timestamps_in_two_columns_or_with_the_year_last(tmp_path, text, column):
    assert read(tmp_path, text, arrival=column).arrival.tolist() == [0, 86_390]


def test_a_date_that_may_be_about_something_else_is_not_joined_to_the_times(tmp_path):
    rows = "2025-01-13,9:00,1\n2025-01-14,9:01,1\n"
    assert (
        refused_unless_waived(tmp_path, "due_date,arrival,size\n" + rows, "due_date").gaps[1] == 60
    )
    assert read(tmp_path, "arrival_date,arrival,size\n" + rows).gaps[1] == 86_460
    with pytest.raises(zoo.UserError, match="could be in any of day, date"):
        read(tmp_path, "day,date,arrival,size\n2025-01-13,2025-01-14,9:00,1\n")


@pytest.mark.parametrize("name", ["day", "Log day", "hour", "run_id"])
def test_arrivals_that_start_anew_each_day_are_refused(tmp_path, name):
    header = f"{name},arrival,size\n"
    rows = [f"{day},{10 * n},1\n" for day in ("Mon", "Tue") for n in range(4)]
    assert len(read(tmp_path, header + "".join(rows[:4]) + "Tue,40,1\n")) == 5
    assert len(refused_unless_waived(tmp_path, header + "".join(rows), name)) == 8


def test_overlaid_days_are_refused_in_any_order_and_without_a_date(tmp_path):
    rows = "".join(f"{day},{10 * n},1\n" for n in range(4) for day in (1, 2))
    refused_unless_waived(tmp_path, "day,arrival,size\n" + rows, "day")
    office_hours = [f"{hour}:0{day},1\n" for day in (1, 2) for hour in (9, 12, 17)]
    for rows in (office_hours, office_hours[::-1]):
        refused_unless_waived(tmp_path, "arrival,size\n" + "".join(rows), "restarts")


@pytest.mark.parametrize(
    ("arrival", "gap"),
    [
        ([1741078801000000060, 1741078801000000000], 60),
        (["1741078801000000060", "1,741,078,801,000,000,000"], 60),
        (["1741078801,00000006", "1741078801,0"], 6e-8),
        ([Decimal("1741078801.000000060"), Decimal("1741078801")], 6e-8),
    ],
)
def test_no_digit_of_a_long_time_is_lost(arrival, gap):
    trace = PROBLEM.parse({"arrival": arrival, "size": [1, 1]}, Options([1]))
    assert trace.arrival.tolist() == [0, gap]


@pytest.mark.parametrize(
    ("times", "is_rounded"),
    [
        (["1.70000E+12", "1.70001E+12"], True),
        (["1,7E+12", "1,7E+12"], True),
        (["1700000000000", "1700010000000"], True),
        (["3/14/2025 9:59", "3/14/2025 10:00"], True),
        (["2025-03-14", "2025-03-14"], True),
        (["2025-03-14 9:59:01", "2025-03-14 9:59:02"], False),
        (["2025-03-14 9:59:01", "2025-03-14 9:59:38"], False),
        (["0", "600"], False),
    ],
)
def test_rounded_times_are_refused(tmp_path, times, is_rounded):
    text = "arrival;size\n" + "".join(f"{time};5\n" for time in 3 * times)
    trace = (
        refused_unless_waived(tmp_path, text, "rounding") if is_rounded else read(tmp_path, text)
    )
    assert len(trace) == 6


@pytest.mark.parametrize(
    ("times", "is_clock"),
    [
        (["095959", "100000"], True),
        (["095930.5", "100030.5"], True),
        (["095930500", "100030500"], True),
        (["0959", "1000"], True),
        ([105958, 105959, 110000], True),
        ([235958, 235959, 1], True),
        ([f"{9 + n // 60}{n % 60:02}{7 * n % 60:02}" for n in range(40, 80)], True),
        ([95_900 + 7 * n for n in range(40)], False),
        ([1000 + 10 * n for n in range(6)], False),
        ([1000 * burst + n for burst in (1, 2) for n in range(30)], False),
        (range(100, 140), False),
        (["0", "100"], False),
    ],
)
def test_times_of_day_without_colons_are_refused(tmp_path, times, is_clock):
    text = "arrival,size\n" + "".join(f"{time},1\n" for time in times)
    trace = refused_unless_waived(tmp_path, text, "clock") if is_clock else read(tmp_path, text)
    assert len(trace) == len(times)
