"""Tables as people save them give the clean table's values, or a message."""

import csv
import gzip
import io
import re
import time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import UserError
from zoo.files import tables
from zoo.files.decoding import Decoder
from zoo.files.tables.cells import Cells, Locale
from zoo.files.tables.writer import write_table

CLEAN = 'name,amount,day\nZoé,1234.5,2024-01-31\n"a, b",-0.25,2024-02-01\nc,,\n'
GERMAN = "name;amount;day\nZoé;1.234,50 €;31.01.2024\na, b;-0,25;1.2.2024\nc;#N/A;\n"
EXPECTED = ["Zoé", "a, b", "c"], [1234.5, -0.25, None], [19753, 19754, None]


def values(table):
    cells = tables.read_whole([table])
    numbers = cells.strictly("amount", cells.numbers("amount"), "number")
    days = cells.strictly("day", cells.days("day")[0], "date")
    plain = ([None if np.isnan(x) else x for x in column] for column in (numbers, days))
    return cells.strings("name").to_pylist(), *plain


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def read(content, **locale):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return values(tables.open_table(path, Locale(**locale)))

    return read


def column(*texts, **locale):
    return Cells(pa.table({"x": pa.array(texts, pa.string())}), "t", Locale(**locale))


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "german": GERMAN,
    "unicode text": GERMAN.replace(";", "\t").encode("utf-16"),
    "joined files": CLEAN.replace("\nc,", "\n\ufeffname,amount,day\nc,"),
    "total": CLEAN + "Total,1234.25,\n",
    "german total": GERMAN + "Summe:;1.234,25 €;\n",
    "r": '"name"\t"amount"\t"day"\n"1"\tZoé\t1234.5\t2024-01-31\n'
    + '"2"\ta, b\t-0.25\t2024-02-01\n"3"\tc\tNA\tNA\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": "sep=;\n" + GERMAN,
    "titles": "Campaign, spring\n\nExported today,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\nc,", "\n,,\n \n\nc,") + ",,\n",
    "header again": CLEAN.replace("\nc,", "\nname,amount,day\nc,"),
    "header case": CLEAN.replace("name,amount", " Name ,AMOUNT"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "us": CLEAN.replace("1234.5,2024-01-31", '"$1,234.50",1/31/2024 5:30 PM').replace(
        "-0.25,2024-02-01", "(0.25),2/1/24"
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_files(read, name):
    assert read(SAVED[name]) == EXPECTED


def test_parquet_workbooks_and_frames(read):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).set_axis([5, 3, 9])
    assert values(tables.from_python(frame)) == EXPECTED
    assert values(tables.from_python(frame.astype({"name": "category"}))) == EXPECTED
    assert read(frame.to_parquet()) == EXPECTED
    with pd.ExcelWriter(book := io.BytesIO()) as writer:
        pd.DataFrame(["See the next sheet"]).to_excel(writer, sheet_name="notes")
        frame.sample(9, replace=True).to_excel(writer, sheet_name="old")
        writer.sheets["old"].sheet_state = "hidden"
        frame.to_excel(writer, sheet_name="data", startrow=2, startcol=1, index=False)
        writer.sheets["data"]["A1"] = "Campaign"
    assert read(book.getvalue()) == EXPECTED


@pytest.mark.parametrize(("new", "old"), [({"x": [1, 2]}, "y"), ({"x": [1]}, "xy")])
def test_a_workbook_with_two_tables_needs_its_sheet_named(tmp_path, new, old):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame(new).to_excel(writer, sheet_name="this year", index=False)
        pd.DataFrame(3, range(3), list(old)).to_excel(writer, sheet_name="last year", index=False)
    with pytest.raises(UserError, match=r"this year, last year all hold tables.*--sheet"):
        tables.open_table(path)
    assert tables.open_table(path, sheet="this year").columns == ["x"]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN + "Total,7,\n",
        "name,amount,y,day\nShell,1,2,\nEsso,3,5,\nTotal,4,1,\n",
        "name,amount,day\na,1,\nb,3,\nTotal,4,\nAverage,2,\n",
        "name,amount,day\na,1,\nb,3,\nSubtotal,4,\nc,2,\n",
        "name,amount,day\nTotal,4,\na,1,\nb,3,\n",
        "name,amount,day\na,1,\nb,3,\nAll,4,\n",
        "name,amount,day\na,1,\nb,3,\nTotal Result,4,\n",
        "name,amount,day\na,1,\nb,3,\nEast Total,4,\nc,2,\n",
    ],
)
def test_a_summary_that_cannot_be_left_out_safely_is_refused(read, table):
    with pytest.raises(UserError, match="Remove that row, or if it is data, rename it"):
        read(table)


def test_a_name_is_no_summary(read):
    assert read("name,amount,day\nBP,1,\nEsso,3,\nTotal Wine,9,\n")[1] == [1, 3, 9]
    assert read("name,amount,day\nBP,1,\nEsso,3,\nTotal,9,\nAral,2,\n")[1] == [1, 3, 9, 2]
    assert read("name,amount,day\nAverage,1,\nGood,3,\nAverage,9,\n")[1] == [1, 3, 9]


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(read):
    with pytest.raises(UserError, match="takes in the rows below"):
        read('amount,day,name\n1,,"big\n2,,plain\n3,,screen 5"\n4,,last\n')
    with pytest.raises(UserError, match="takes in the rows below"):
        read('amount,name,day\n1,"big,\n2,plain,\n3,screen 5",\n4,last,\n')


def test_a_symbol_between_digits_is_not_dropped():
    assert column("12€50", "5%5", "1 $ 2").numbers("x").unreadable.all()


def test_arrow_calls_no_python_after_a_refusal(tmp_path, monkeypatch):
    """Its read-ahead thread would abort the process by doing so during the exit."""
    (path := tmp_path / "note.csv").write_text("x,y\n1,2\n3,4\na note\n" + "5,6\n" * 2_000_000)
    table, running, decode = tables.open_table(path), [], Decoder.decode

    def slowly(*arguments, **options):
        running.append(True)
        time.sleep(0.05)
        running.append(False)
        return decode(*arguments, **options)

    monkeypatch.setattr(Decoder, "decode", slowly)
    with pytest.raises(UserError, match="a note"):
        list(table.chunks())
    calls = list(running)
    time.sleep(0.15)
    assert (running, running[-1]) == (calls, False)


@pytest.mark.parametrize(
    "cell", ["Acme\n1 Main St, Ayr, UK", "Acme\nFlat 4, 1 Main St, Ayr\nA, B, C"]
)
def test_a_cell_may_have_several_lines(read, cell):
    assert read(f'amount,day,name\n1,,"{cell}"\n')[0] == [cell]


def test_a_late_accent_or_decimal_comma_is_still_read(tmp_path):
    path = tmp_path / "long.csv"
    path.write_bytes(
        ("name;amount;day\n" + "a;1;\n" * 300_000 + "é;2,5;\nSum;300002,5;").encode("cp1252")
    )
    with pytest.raises(UserError, match="--encoding"):
        values(tables.open_table(path))
    names, numbers, _ = values(table := tables.open_table(path, encoding="cp1252"))
    assert (len(names), names[-1], numbers[-1]) == (300_001, "é", 2.5)
    assert max(map(len, table.chunks())) < 300_000


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("\u22122,5", -2.5),
        ("12.5%", 0.125),
        ("(5%)", -0.05),
        ("5%-", -0.05),
        ("%5", 0.05),
        ("+1,5E+03", 1500),
        ("EUR 7", 7),
        ("'7", 7),
        ("7-", -7),
    ],
)
def test_numbers(text, number):
    assert column(text).numbers("x").values.tolist() == [number]


@pytest.mark.parametrize("text", ["1 2", "1,2,3", "inf", "1e99", "12kg", "0x10", "2024-01-31"])
def test_what_is_not_a_number(text):
    assert column("1", text, decimal=".").numbers("x").unreadable.tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        *("31 Jan 2024", "January 31st, 2024", "Wed, 31-jan-24", "31jan2024"),
        *("2024/1/31", "2024-01-31T23:59:00Z", "20240131.0"),
    ],
)
def test_dates(text):
    assert column(text).days("x")[0].values.tolist() == [19753]


@pytest.mark.parametrize(
    "text",
    [
        "1/31/2024 1:00:05\u202fPM",
        "31 Jan 2024, 1:00:05 p.m.",
        "2024-01-31 14:00:05 +0100 CET",
        "2024-01-31 8:00:05 GMT-5",
        "Wed Jan 31 2024 18:30:05 GMT+0530 (India Standard Time)",
    ],
)
def test_timestamps(text):
    assert column("2024-01-31 13:00", text).moments("x").values.tolist() == [46_800, 46_805]


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["23:59:58", "0:00:01", "23:59:59", "0:00:02"], [0, 3, 1, 4]),
        (["0:00:05", "0:00:01", "23:59:58"], [7, 3, 0]),
        (["0:10", "23:50"], [0, 85_200]),
        (["23:50", "0:10", "12:00", "9:00"], [85_200, 0, 42_600, 31_800]),
    ],
)
def test_times_of_day_cross_midnight_only_in_a_log(times, seconds):
    found = column(*times).moments("x").values
    assert (found - found.min()).tolist() == seconds


def test_the_year_comes_first_only_if_stated():
    parsed, order = column("24/01/31", "24/02/30", date_order="ymd").days("x")
    assert (parsed.values[0], parsed.unreadable.tolist(), order) == (19753, [False, True], "ymd")
    assert column("24/01/31").days("x", order)[0].values.tolist() == [19753]
    parsed, order = column("31/01/24", "30/02/24").days("x")
    assert (parsed.values[0], parsed.unreadable.tolist(), order) == (19753, [False, True], "dmy")


def test_what_could_be_read_two_ways_needs_evidence_or_a_flag(read):
    table = "name;amount;day\n{};1.234;{}\n"
    with pytest.raises(UserError, match=r"row 1, column 'amount': '1.234' .* --decimal"):
        read(table.format("a", ""))
    assert read(table.format("a", ""), decimal=",")[1] == [1234]
    assert read(table.format("0,5", ""))[1] == [1234]
    with pytest.raises(UserError, match="--date_order"):
        read(table.format("0.5", "01/02/1970"))
    assert read(table.format("0.5", "01/02/1970"), date_order="dmy")[1:] == ([1.234], [31])


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("\n\n", "empty"),
        (b"\x89PNG\0\0", "not utf-8 text"),
        (b"\xd0\xcf\x11\xe0", "Save as xlsx"),
        (b"PAR1 broken", "Parquet file is damaged"),
        (b"PK\x03\x04 broken", "not a whole xlsx"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (CLEAN + "d,1,5,2024-01-01\n", "row 5 has 4 cells, but the header has 3"),
        ('amount,day,name\n1,,"a\n2,,b\n3,,c\n', "the quote before 'a\\n2,,b"),
        ("x" * 2_000_000, "limit of 1 MiB"),
        (CLEAN + "x" * 3_000_000, "limit of 1 MiB"),
        (CLEAN.replace("day", "Name"), "two columns are named"),
        (CLEAN.replace("amount", "sum"), "no column 'amount'. The columns are: name, sum, day"),
        (CLEAN.replace("-0.25", "lots"), "data row 2, column 'amount': 'lots' is not a number"),
        (CLEAN.replace("02-01", "02-30"), "is not a date"),
        (",".join(map(str, range(5001))), "limit of 5,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(read, content, named):
    with pytest.raises(UserError, match=re.escape(named)):
        read(content)


def test_too_many_cells_are_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS_IN_MEMORY", 8)
    with pytest.raises(UserError, match="Take a sample"):
        read(CLEAN)


def test_a_limit_is_refused_before_the_end_of_the_file(tmp_path, monkeypatch):
    rows = gzip.compress(b"1,2\n" * 1_000_000, 1)
    (path := tmp_path / "long.gz").write_bytes(gzip.compress(b"a,b\n") + 30 * rows + b"damage")
    with pytest.raises(UserError, match="limit of 1,000 rows"):
        tables.read_whole([tables.open_table(path)], max_rows=1_000)

    pd.DataFrame({"a": range(1_000)}).to_parquet(typed := tmp_path / "long.parquet")
    monkeypatch.setattr(tables, "MAX_CELLS_IN_MEMORY", 999)
    monkeypatch.setattr(tables.Table, "chunks", None)
    for each in (path, typed):
        with pytest.raises(UserError, match="limit of 999 cells"):
            tables.read_whole([tables.open_table(each)])


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8),
    st.sampled_from([".,", ",.", ", ", ".'"]),
)
def test_formatted_numbers_come_back(numbers, marks):
    texts = [f"{x:,.2f}".translate(str.maketrans(".,", marks)) for x in numbers]
    np.testing.assert_allclose(column(*texts).numbers("x").values, numbers, atol=0.0051)


RISKY = pa.table(
    {"=head": ["=1+1", "@x", "-2+cmd", "\t=1", "-5", "+1,5", "plain"], "n": range(-7, 0)}
)


def test_written_cells_never_become_formulas(tmp_path):
    write_table(iter([RISKY]), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=head", "'=1+1", "'@x", "'-2+cmd", "'\t=1", "-5", "+1,5", "plain")
    assert second[1] == "-7"

    write_table(iter([RISKY]), tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert cells[1].value == "=1+1"


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.parquet", "t.xlsx"])
def test_written_tables_read_back(tmp_path, name):
    rows = pa.table(pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]))
    write_table(iter([rows[:1], rows[1:]]), tmp_path / name)
    assert values(tables.open_table(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize("name", [None, "t.csv", "t.parquet", "t.xlsx"])
def test_a_late_failure_writes_nothing(tmp_path, capsys, name):
    def chunks():
        yield RISKY
        raise UserError("late")

    with pytest.raises(UserError):
        write_table(chunks(), name and tmp_path / name)
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")


def test_a_gap_in_a_table_of_one_column_is_a_row(tmp_path):
    (path := tmp_path / "one.csv").write_text('kind\na\n""\nb\n')
    cells = tables.read_whole([tables.open_table(path)])
    assert cells.strings("kind").to_pylist() == ["a", "", "b"]


def test_tables_of_two_locales_are_not_joined(tmp_path):
    for name, content in (("en", CLEAN), ("de", GERMAN)):
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match="Save them alike"):
        tables.read_whole([tables.open_table(tmp_path / name) for name in ("en", "de")])


@pytest.mark.parametrize("content", ['{"a": 1, "b": [2]}', '[\n {"a": 1},\n {"a": 2}]', "[[1, 2]]"])
def test_json_is_called_by_its_name(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UserError, match="this is JSON"):
        tables.open_table(tmp_path / "a.csv")


@pytest.mark.parametrize("name", [None, "t.csv", "t.tsv.gz"])
def test_empty_chunks_and_batches_leave_no_trace(tmp_path, capsys, name):
    rows = pa.table({"id": ["a", "b"], "n": [1, 2]})
    empty = rows.schema.empty_table()
    padded = pa.concat_tables([empty, rows, empty, rows])
    write_table(iter([empty, padded, empty, padded]), name and tmp_path / name)
    written = (tmp_path / name).read_bytes() if name else capsys.readouterr().out.encode()
    if name == "t.tsv.gz":
        written = gzip.decompress(written).replace(b"\t", b",")
    assert written == b'"id","n"\n' + b'"a",1\n"b",2\n' * 4
