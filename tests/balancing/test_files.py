from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.instances import Options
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


def test_an_empty_column_of_estimates_is_warned_of(tmp_path, caplog):
    assert read(tmp_path, "arrival,size,Estimate\n1,4,\n2,5,\n").estimate.tolist() == [4, 5]
    assert "--estimate=none" in caplog.text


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
        ("arrival,size\n1,2\n2,\n", {}, "data row 2, column 'size': '' is not a number"),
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


def test_days_that_cannot_be_joined_to_the_times_are_named(tmp_path, caplog):
    with pytest.raises(zoo.UserError, match="could be in any of sent, paid"):
        read(tmp_path, "sent,paid,arrival,size\n2025-01-13,2025-01-14,9:00,1\n")
    rows = [f"{day},{10 * n},1\n" for day in ("Mon", "Tue") for n in range(4)]
    read(tmp_path, "day,arrival,size\n" + "".join(rows[:4]) + "Tue,40,1\n")
    assert not caplog.text
    read(tmp_path, "day,arrival,size\n" + "".join(rows))
    assert "'arrival' seems to start anew with each 'day'" in caplog.text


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
    ("times", "warning"),
    [
        (["1.70000E+12", "1.70001E+12"], "A spreadsheet seems to have rounded them"),
        (["1,7E+12", "1,7E+12"], "A spreadsheet seems to have rounded them"),
        (["1700000000000", "1700010000000"], "rounded to more than a job's duration"),
        (["3/14/2025 9:59", "3/14/2025 10:00"], "rounded to more than a job's duration"),
        (["2025-03-14 9:59:01", "2025-03-14 9:59:02"], None),
        (["0", "600"], None),
    ],
)
def test_rounded_times_are_warned_of(tmp_path, caplog, times, warning):
    read(tmp_path, "arrival;size\n" + "".join(f"{time};5\n" for time in 3 * times))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("times", "is_clock"),
    [
        (["095959", "100000"], True),
        (["0959", "1000"], True),
        ([f"{9 + n // 60}{n % 60:02}{7 * n % 60:02}" for n in range(40, 80)], True),
        ([95_900 + 7 * n for n in range(40)], False),
        ([1000 + 10 * n for n in range(6)], False),
        (range(100, 140), False),
        (["0", "100"], False),
    ],
)
def test_times_of_day_without_colons_are_warned_of(tmp_path, caplog, times, is_clock):
    read(tmp_path, "arrival,size\n" + "".join(f"{time},1\n" for time in times))
    assert "seems to hold times of day" in caplog.text if is_clock else not caplog.text
