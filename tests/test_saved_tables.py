"""Observations and prices as other programs write them."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from zoo import UserError
from zoo.problems import control, trading
from zoo.problems.control.spaces import Spaces
from zoo.problems.trading.readers import with_columns

VALUES = [[0.5, -1.25], [2.0, 3.5]]
FRAME = pd.DataFrame(VALUES, columns=["place", "speed"])


def savetxt(**options):
    np.savetxt(text := io.StringIO(), VALUES, **options)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(module, text, **flags):
        (path := tmp_path / "table.csv").write_text(text, "utf-8")
        instance = module.PROBLEM.read(path, module.PROBLEM.options(**flags))
        if module is trading:
            return instance
        return instance.for_spaces(Spaces([len(instance.values)], None, [0, 2]))[0]

    return read


OBSERVATIONS = {
    "pandas": FRAME.to_csv(),
    "pandas twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "pandas, from an array": pd.DataFrame(VALUES).to_csv(),
    "r": '"","place","speed"\n"1",0.5,-1.25\n"2",2,3.5\n',
    "empty columns": ",place,speed,,\n,0.5,-1.25,,\n,2,3.5,,\n",
    "numpy": savetxt(),
    "numpy with names": savetxt(header="place speed"),
    "bare, ending in a separator": "0.5,-1.25,\n2,3.5,\n",
    "bare, with decimal commas": "0,5;-1,25\n2,0;3,5\n",
    "bare, typeset": "50%,\u22121.25\n2,3.5\n",
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observations(read, caplog, name):
    assert read(control, OBSERVATIONS[name], env="MountainCar-v0").tolist() == VALUES
    assert not caplog.text


def test_no_first_observation_is_lost_unnoticed(read):
    assert read(control, ",x\n0,0.5\n1,2\n").tolist() == [[0.5], [2]]
    with pytest.raises(UserError, match="--columns=0,1"):
        read(control, "0,1\n4,5\n")
    assert read(control, "0,1\n4,5\n", columns="0,1").tolist() == [[4, 5]]
    with pytest.raises(UserError, match="Add a header row"):
        read(control, ",0.5,-1.25\n,2,3.5\n")
    with pytest.raises(UserError, match=r"data row 1, .* 'nan' is not a number"):
        read(control, "0.5,nan\n2,3.5\n")


@pytest.mark.parametrize(
    "head", ["Fund,World\nDate,today\n\ndate,close", "Day,Price\nDate,Close", '"","close"']
)
def test_prices_under_other_heads(read, head):
    prices = read(trading, f"{head}\n2024-03-01,7\n2024-03-04,8\n2024-03-05,9\n")
    assert (prices.days.tolist(), prices.closes.tolist()) == ([19783, 19786, 19787], [7, 8, 9])


def test_the_gap_among_serial_days_is_the_cell_that_is_named(read):
    with pytest.raises(UserError, match="data row 2, column 'date': ''"):
        read(trading, "date,close\n45352,7\n,8\n45356,9\n")


def test_an_answer_can_be_solved_again_and_again():
    table = pa.table({"date": ["2024-03-01", "2024-03-04", "2024-03-05"], "close": [7, 8, 9]})
    for _ in range(3):
        prices = trading.PROBLEM.parse(table, trading.PROBLEM.options())
        table = with_columns(prices, {"position": np.ones(3, int)})
    assert table.column_names[2:] == ["input_input_position", "input_position", "position"]


@pytest.mark.parametrize("scales", [(1, 1, 1), (10**3, 10**3, 10**6), (10**9,) * 3])
def test_unix_times_in_any_unit(read, scales):
    rows = (f"{(20_179 + n) * 86_400 * scale},7\n" for n, scale in enumerate(scales))
    assert read(trading, "date,close\n" + "".join(rows)).days.tolist() == [20_179, 20_180, 20_181]


def test_several_assets_and_a_missing_header_are_named(read):
    rows = [f"2025-02-0{day},{name},{day}\n" for name in ("AAA", "BBB") for day in (3, 4, 5, 6)]
    with pytest.raises(UserError, match=r"'firm' holds 2 assets \(AAA, BBB\)"):
        read(trading, "date,firm,close\n" + "".join(rows))
    with pytest.raises(UserError, match="is also the date of data row 1"):
        read(trading, "date,volume,close\n2025-02-03,70,1\n2025-02-03,80,1\n")
    with pytest.raises(UserError, match="the table has no header"):
        read(trading, "".join(rows[:4]))
    with pytest.raises(UserError, match=r"'Ticker' holds 2 assets \(AAA, BBB\)"):
        read(trading, "date,Ticker,close\n" + "".join(rows[:2] + rows[6:]))


@pytest.mark.parametrize(
    "header",
    [
        "angle,place,spin,speed",
        "Pole Angle,Cart Position,Pole Angular Velocity,Cart Velocity",
        "theta,x,theta_dot,x_dot",
        "obs_2,obs_0,obs_3,obs_1",
        "s3,s1,s4,s2",
    ],
)
def test_observations_are_put_in_order_by_their_names(read, caplog, header):
    assert read(control, f"{header}\n0.3,0.1,0.4,0.2\n").tolist() == [[0.1, 0.2, 0.3, 0.4]]
    assert not caplog.text


def test_unknown_names_of_observations_must_be_listed_in_order(read):
    with pytest.raises(UserError, match=r"d, c, b, a\. List them .* --columns"):
        read(control, "d,c,b,a\n1,2,3,4\n")
    assert read(control, "id,d,c,B,a\nx,1,2,3,4\n", columns="a,b,c,d").tolist() == [[4, 3, 2, 1]]
