"""Encodings, typed columns, datasets in several parts, and a disk that is full."""
# ruff: noqa: RUF001

import functools
import resource
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import zoo
from zoo.cli.main import main
from zoo.core.file_options import TableOptions
from zoo.core.options import stored_options
from zoo.files import tables, text
from zoo.files.tables.writer import write_table

from helpers import ROOT, start_python


def read(path, **flags):
    return tables.read_whole([TableOptions(**flags).open_table(path)])


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "Тверь"), ("shift_jis", "ソウル"), ("cp1252", "Côte")]
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, caplog, encoding, name):
    content = f"name,x\n{name},1\n"
    for file in ("a.csv", "a.txt"):
        (tmp_path / file).write_bytes(content.encode(encoding))
    assert read(tmp_path / "a.csv", encoding=encoding).strings("name").to_pylist() == [name]
    assert text.read_text(tmp_path / "a.txt", 99, encoding) == content
    assert not caplog.text
    with pytest.raises(zoo.UserError, match="--encoding"):
        read(tmp_path / "a.csv")
    with pytest.raises(zoo.UserError, match="--encoding"):
        text.read_text(tmp_path / "a.txt", 99)


def test_a_wrong_encoding_is_refused_and_a_mark_overrides_it(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"name,x\n\x82,1\n")
    with pytest.raises(zoo.UserError, match="not shift_jis text"):
        read(path, encoding="shift_jis")
    for unknown in ("klingon", "base64"):
        with pytest.raises(zoo.UserError, match=f"--encoding={unknown} is not known"):
            read(path, encoding=unknown)
    for marked in ("utf-8-sig", "utf-16"):
        path.write_text("name,x\nЖ,1\n", marked)
        assert read(path, encoding="cp1251").strings("name").to_pylist() == ["Ж"]


def test_a_model_does_not_keep_the_encoding():
    assert stored_options(TableOptions, {"encoding": "gbk", "sheet": "a"}) == {"sheet": "a"}


def test_typed_numbers_stay_numbers_beside_text_with_decimal_commas(tmp_path):
    notes = ["2,5", "3,5"]
    decimals = pa.table({"price": [Decimal("1.234"), Decimal("12.500")], "note": notes})
    parquet.write_table(decimals, tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for row in (("price", "note"), (1.234, "2,5"), (12.125, "3,5")):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    mixed = tables.from_python({"price": [1.234, "n/a"], "note": notes})
    whole, floats = (tables.from_python({"price": [x], "note": ["2,5"]}) for x in (7, 1.234))
    assert read(tmp_path / "a.parquet").numbers("price").values.tolist() == [1.234, 12.5]
    for cells in (read(tmp_path / "a.xlsx"), *map(tables.read_whole, ([mixed], [floats, whole]))):
        assert (cells.numbers("price").values[0], cells.numbers("note").values[0]) == (1.234, 2.5)


def test_a_parquet_file_of_string_views_can_be_filtered(tmp_path):
    parquet.write_table(pa.table({"a": pa.array("xy", pa.string_view())}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").take([1]).strings("a").to_pylist() == ["y"]


@pytest.mark.parametrize("units", ["[id],(weeks),EUR", "Unit,s,ms", ",%,\u2013", "s,m,m"])
def test_a_row_of_units_is_refused_if_they_might_need_converting(tmp_path, units):
    (path := tmp_path / "a.csv").write_text(f"id,age,spend\n{units}\nc1,-,-\n", "utf-8")
    with pytest.raises(zoo.UserError, match="holds units, which would not be applied"):
        read(path)
    path.write_text("id,age,spend\n,-,-\nc1,-,-\n")
    assert read(path).strings("id").to_pylist() == ["c1"]


JOBS = pa.table({"arrival": [0, 1, 2, 3], "size": [4, 4, 1, 1], "site": ["a b", "a b", "c", None]})


def write_parts(folder, *names):
    folder.mkdir(exist_ok=True)
    for index, name in enumerate(names):
        write_table(iter([JOBS.slice(2 * index, 2)]), folder / name)


DATASETS = {
    "spark": lambda folder: write_parts(folder, "part-00000-c0.parquet", "part-00001-c0.parquet"),
    "spark csv": lambda folder: write_parts(folder, "part-00000.csv", "part-00001.csv"),
    "dask": lambda folder: write_parts(folder, "part.9.parquet", "part.10.parquet"),
    "named.parquet": lambda folder: write_parts(folder, "a.parquet", "b.parquet"),
    "hive": lambda folder: parquet.write_to_dataset(JOBS, folder, ["arrival", "site"]),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_is_one_table(tmp_path, capsys, name):
    DATASETS[name](folder := tmp_path / name)
    assert text.list_inputs(tmp_path, tables.SUFFIXES) == [folder]
    assert read(folder).strings("site").to_pylist() == ["a b", "a b", "c", ""]
    assert zoo.load("balancing").solve(folder, rates=1, method="lwl")["mean_jct"] == 6.25
    assert (
        main(["solve", "--model=balancing", f"--input={folder}", "--rates=1", "--method=jsq"]) == 0
    )
    assert capsys.readouterr().out.count("\n") == 1


def test_other_folders_stay_apart_and_unfit_datasets_are_refused(tmp_path, refuses):
    write_parts(tmp_path, "monday.parquet", "tuesday.parquet")
    assert len(text.list_inputs(tmp_path, tables.SUFFIXES)) == 2
    (tmp_path / "_SUCCESS").touch()
    solving = "solve", "--model=balancing", f"--input={tmp_path}", "--rates=1"
    assert "is also an input" in refuses(*solving, f"--output={tmp_path / 'monday.parquet'}")
    parquet.write_table(JOBS.drop_columns("site"), tmp_path / "tuesday.parquet")
    assert "differ in the columns site" in refuses(*solving)
    (tmp_path / "tuesday.parquet").write_bytes(b"PAR1")
    assert "tuesday.parquet: the Parquet file is damaged" in refuses(*solving)
    (tmp_path / "_delta_log").mkdir()
    assert "Delta Lake table may hold deleted rows" in refuses(*solving)


def test_parts_may_differ_in_their_types_and_column_order(tmp_path):
    parquet.write_table(pa.table({"a": [1], "b": [None]}), tmp_path / "part-0.parquet")
    parquet.write_table(pa.table({"B": ["x"], "a": [2.5]}), tmp_path / "part-1.parquet")
    cells = read(tmp_path)
    assert (cells.numbers("a").values.tolist(), cells.strings("b").to_pylist()) == (
        [1, 2.5],
        ["", "x"],
    )


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.parquet", "o.xlsx", "o.png", None])
def test_a_full_disk_is_one_message_with_the_name(tmp_path, name):
    if not (full := Path("/dev/full")).exists():
        pytest.skip("needs /dev/full")
    flags = [f"--model={ROOT}/testdata/runs/uplift", "--method=no_treatment"]
    flags += [f"--input={ROOT}/testdata/uplift/customers.csv"]
    if name:
        (tmp_path / name).symlink_to(full)
        flags += [f"--{'plot' if name == 'o.png' else 'output'}={tmp_path / name}"]
    with full.open("w") as output:
        process = start_python("-m", "zoo", "solve", *flags, stdout=output)
        (message,) = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 1
    assert (name or "standard output") in message
    assert "No space left" in message


@pytest.mark.parametrize("name", ["o.xlsx", None])
def test_a_disk_without_room_for_a_temporary_file_is_one_message_too(tmp_path, name):
    def forbid_writing():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    flags = [f"--model={ROOT}/testdata/runs/trading", "--method=cash"]
    flags += [f"--input={ROOT}/testdata/trading/prices.csv"]
    flags += [f"--output={tmp_path / name}"] if name else []
    process = start_python("-m", "zoo", "solve", *flags, preexec_fn=forbid_writing)
    message = process.communicate(timeout=120)[1].splitlines()[-1]
    assert process.returncode == 1
    assert f"{name or 'standard output'} cannot be written, since every temporary" in message


@pytest.mark.parametrize(
    ("model", "name", "content", "flags"),
    [
        ("offloading", "a.dot", "digraph { Вход [size=9, result_size=1] }", {"method": "eft"}),
        ("routing", "a.txt", "id x y\nБаза 0 0\nВход 1 1\n", {"method": "nearest", "vehicles": 1}),
    ],
)
def test_other_text_files_take_an_encoding_too(tmp_path, caplog, model, name, content, flags):
    (tmp_path / name).write_bytes(content.encode("cp1251"))
    assert "Вход" in str(zoo.load(model).solve(tmp_path / name, encoding="cp1251", **flags))
    assert not caplog.text


def test_routing_reads_a_dataset_and_names_a_constraint_in_a_title(tmp_path):
    solve = functools.partial(zoo.load("routing").solve, method="nearest", vehicles=1)
    parquet.write_to_dataset(pa.table({"x": [0, 3], "y": [0, 4]}), tmp_path / "stops", ["x"])
    assert solve(tmp_path / "stops")["longest"] == 10
    (tmp_path / "a.csv").write_text("Round 7\nVan capacity,20\nid,x,y\na,0,0\nb,3,4\nc,0,4\n")
    with pytest.raises(zoo.UserError, match="'Van capacity 20' above the table"):
        solve(tmp_path / "a.csv")


def test_a_row_of_harmless_units_is_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,age,spend\n[id],(years),EUR\nc1,30,5\n")
    assert read(path).strings("id").to_pylist() == ["c1"]
