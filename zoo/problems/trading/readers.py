"""Reading prices from a table, and adding positions to it."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import tables
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, are_numbers, column_key
from zoo.problems.trading.instances import LAG, MAX_DAYS, WINDOW, Options, Prices, iso

# Accepted ranges, up to 2100: Excel serial days from 1930, and Unix times (s to ns) from 1973.
_SERIAL_DAYS, _SERIAL_1970, _UNIX_SECONDS = (10_959, 73_051), 25_569, (1e8, 4.1e9)
_ASSET_COLUMNS = ("symbol", "ticker", "asset", "instrument", "isin", "pair", "stock", "coin")


def read_prices(table: tables.Table, options: Options) -> Prices:
    """Reads prices from rows in any order. Rows without a close, such as holidays, are skipped."""
    cells = tables.read_whole([table], max_rows=MAX_DAYS)
    cells = headers.under_header(cells, options.date, options.close)
    require(len(cells) > 0, "the table has no rows.")
    date = _date_column(cells, options.date)
    days, close = _days(cells, date), cells.find(options.close, "close")
    closes = cells.strictly(close, cells.numbers(close), "number")
    if (odd := np.flatnonzero(closes <= 0)).size:
        raise cells.fault(close, odd[0], "is not above 0, as a price must be")
    rows = np.argsort(days, kind="stable")
    if (twice := np.flatnonzero(np.diff(days[rows]) == 0)).size:
        first, second = rows[twice[0] : twice[0] + 2]
        if found := _asset_column(cells, days, (date, close)):
            raise UserError(f"{found}, and the model trades one. Keep the rows of one asset.")
        raise cells.fault(
            date, second, f"is also the date of data row {first + 1}. Give one close a day"
        )
    if gaps := int(np.isnan(closes).sum()):
        warn_once(f"{table.name}: {gaps:,} rows have no close, and are passed over.")
    rows = rows[~np.isnan(closes[rows])]
    require(len(rows) > LAG, f"the table needs at least {LAG + 1} closes.")
    prices = Prices(days[rows], closes[rows], options.cost, cells, rows)
    _check_oddities(prices, options)
    return prices


def _date_column(cells: Cells, name: str) -> str:
    """Returns the date column's name, falling back to an unnamed pandas or R index of dates."""
    first, *others = cells.rows.column_names
    is_missing = name == "date" and name not in map(column_key, others)
    holds_dates = re.match(r"\d{4}-\d\d-\d\d", cells.strings(first)[0].as_py())
    if is_missing and headers.is_nameless(first) and holds_dates:
        return first
    return cells.find(name, "date")


def _days(cells: Cells, column: str) -> np.ndarray:
    """Parses dates, Excel serial days or Unix times (told apart by size) as days since 1970."""
    days = cells.days(column)[0].values
    if np.isnan(days).all():
        numbers = cells.numbers(column).values
        if not ((numbers < _SERIAL_DAYS[0]) | (numbers > _SERIAL_DAYS[1])).any():
            days = numbers // 1 - _SERIAL_1970
        # The unit is detected per row, since some exchanges changed it partway through their data.
        for seconds in (numbers / per_second for per_second in (1, 1e3, 1e6, 1e9)):
            fits = (seconds >= _UNIX_SECONDS[0]) & (seconds <= _UNIX_SECONDS[1])
            days = np.where(fits, seconds // 86_400, days)
    return cells.complete(column, days, "a date such as 2024-01-31").astype(int)


def _asset_column(cells: Cells, days: np.ndarray, others: Sequence[str]) -> str | None:
    """Describes the column that tells several assets apart, if there is one."""
    for name in cells.rows.column_names:
        assets, codes = cells.categories(name)
        are_names = not are_numbers(assets) or column_key(name).endswith(("id", "code", "no"))
        is_key = len(set(zip(days, codes, strict=True))) == len(days)
        if name not in others and are_names and is_key and not any(":" in x[:3] for x in assets):
            return _describe_assets(name, assets)
    return None


def _describe_assets(column: str, assets: Sequence[str]) -> str:
    return f"the column '{column}' holds {len(assets):,} assets ({first_few(assets, 4)[:100]})"


def _check_oddities(prices: Prices, options: Options) -> None:
    table = prices.table
    for name in table.rows.column_names:
        assets = table.categories(name).texts if column_key(name) in _ASSET_COLUMNS else []
        if len(assets := list(filter(None, assets))) > 1:
            raise UserError(
                f"{_describe_assets(name, assets)}, and the model trades one. Keep the rows of one "
                "asset, or if it was only renamed, remove that column."
            )
    adjusted = [name for name in table.rows.column_names if column_key(name).startswith("adj")]
    if adjusted and column_key(options.close) == "close":
        warn_once(f'{table.source}: to count dividends and splits, pass --close="{adjusted[0]}".')
    if len(prices) < WINDOW:
        warn_once(
            f"{table.source}: decisions look at {WINDOW} closes, and there are only {len(prices)}."
        )
    elif not 220 < (yearly := 365 * len(prices) / np.ptp(prices.days)) < 280:
        warn_once(
            f"{table.source}: there are {yearly:.0f} closes a year, but yearly returns and Sharpe "
            "ratios assume 252."
        )
    jump = int(np.abs(np.log1p(prices.changes)).argmax())
    if not -0.45 < prices.changes[jump] < 0.9:
        warn_once(
            f"{table.source}: the close moves by {prices.changes[jump]:+.0%} on "
            f"{iso(prices.days[jump])}. If that is a split, use adjusted closes."
        )


def with_columns(prices: Prices, by_day: dict[str, np.ndarray]) -> pa.Table:
    """Adds columns to the user's rows, in their order. A clashing name gets the prefix `input_`."""
    table = prices.table.rows
    for name, values in by_day.items():
        taken = re.compile(f"(input_)*{name}")
        table = table.rename_columns(
            [
                f"input_{old}" if taken.fullmatch(column_key(old)) else old
                for old in table.column_names
            ]
        )
        column = np.full(len(table), -1)
        column[prices.rows] = values
        table = table.append_column(name, pa.array(column, mask=column < 0))
    return table
