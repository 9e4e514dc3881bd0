"""No command destroys a file, loosens its permissions or misnames its format."""

import json
import os
import shutil

import pytest

from zoo.cli.main import main
from zoo.files import atomic

from helpers import ROOT, snapshot, start_python

PACK = "solve --model=packing --method=first_fit --input=packing/pods.csv --nodes=packing/nodes.csv"
ROUTE = "solve --model=routing --method=farthest"
WALK = "solve --model=pathfinding --method=pibt --max_steps=3"


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path, monkeypatch):
    for name in ("packing", "pathfinding", "routing", "uplift", "runs/uplift"):
        shutil.copytree(ROOT / "testdata" / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        f"{PACK} --output=packing/pods.csv",
        f"{PACK} --output=packing/../packing/nodes.csv",
        f"{PACK} --output=link.json",
        f"{PACK} --workload=past.csv --output=past.csv",
        f"{WALK} --input=pathfinding/store.scen --output=pathfinding/store.map",
        f"{WALK} --input=pathfinding/shift.json --output=pathfinding/shift.tasks",
        "evaluate --model=packing --input=packing/pods.csv --nodes=link.json --output=link.json",
        "solve --model=runs/uplift --input=uplift/customers.csv --output=runs/uplift/run.json",
        "evaluate --model=runs/uplift --output=runs/uplift/model/model.json",
    ],
)
def test_no_input_is_written_over(command, tmp_path, refuses):
    os.symlink("packing/nodes.csv", "link.json")
    shutil.copy("packing/pods.csv", "past.csv")
    before = snapshot(tmp_path)
    assert "is also an input" in refuses(*command.split())
    assert snapshot(tmp_path) == before


def test_an_output_that_is_a_link_is_checked_where_it_leads(refuses):
    os.symlink("gone/plan.json", "link.json")
    assert "gone does not exist" in refuses(*PACK.split(), "--output=link.json")


def test_two_outputs_cannot_share_a_file(refuses):
    assert "would both write" in refuses(*PACK.split(), "--plot=a.png", "--output=./a.png")


@pytest.mark.parametrize(
    "command",
    [
        f"{PACK} --output=plan.CSV",
        f"{PACK} --output=plan.json.zst",
        f"{ROUTE} --input=routing/fleet.json --output=plan.xls",
        "solve --model=runs/uplift --input=uplift/customers.csv --output=plan.json",
        "evaluate --model=routing --output=plan.csv",
        "evaluate --model=routing --output=plan.html",
    ],
)
def test_a_name_that_promises_another_format_is_refused(command, tmp_path, refuses):
    assert "Use a name that ends in" in refuses(*command.split())
    assert not list(tmp_path.glob("plan.*"))


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(mode, tmp_path):
    (path := tmp_path / "plan.json").touch()
    path.chmod(mode)
    with atomic.replacing(path) as scratch:
        scratch.write_text("new")
        assert scratch.parent.stat().st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_what_a_killed_writer_left_is_removed_and_a_live_one_is_spared(tmp_path):
    script = """if True:
        import pathlib, time
        from zoo.files import atomic
        with atomic.replacing(pathlib.Path("a.txt")) as scratch:
            scratch.write_text("half")
            print(flush=True)
            time.sleep(60)
    """
    (tmp_path / ".partial-notes").touch()
    with start_python("-c", script) as writer:
        writer.stdout.readline()
        atomic.write_text(tmp_path / "b.txt", "whole")
        while_alive = len(list(tmp_path.glob(".partial-*")))
        writer.kill()
    atomic.write_text(tmp_path / "b.txt", "whole")
    assert (while_alive, [x.name for x in tmp_path.glob(".partial-*")]) == (2, [".partial-notes"])


@pytest.mark.parametrize(
    ("name", "kind"), [("m.onnx", "ONNX"), ("m.tflite", "TensorFlow Lite"), ("m.h5", "HDF5")]
)
def test_a_binary_input_is_named_for_what_it_is(name, kind, tmp_path, refuses):
    (tmp_path / name).write_bytes(b"\x89\x08\x00\x12")
    for model in ("routing", "balancing"):
        assert kind in refuses("solve", f"--model={model}", f"--input={name}")


def test_half_an_emoji_in_an_id_is_named(tmp_path, refuses):
    mission = {"tasks": [{"id": "a\ud83d", "location": [1, 1]}], "vehicles": [{"start": [0, 0]}]}
    (tmp_path / "cut.json").write_text(json.dumps(mission))
    command = [*ROUTE.split(), "--input=cut.json", "--output=s.csv"]
    assert "'a\\ud83d' holds half of a character" in refuses(*command)
    (tmp_path / "cut.json").write_text(json.dumps(mission).replace("d83d", "d83d\\ude00"))
    assert main(command) == 0
    assert "a\U0001f600" in (tmp_path / "s.csv").read_text("utf-8")


def test_a_cluster_without_resources_can_be_plotted(tmp_path, figures):
    node = {"kind": "Node", "status": {"allocatable": {"cpu": "0", "memory": "0"}}}
    pod = {"kind": "Pod", "spec": {"containers": [{}]}}
    items = [item | {"metadata": {"name": "a"}} for item in (node, pod)]
    (tmp_path / "zero.json").write_text(json.dumps({"kind": "List", "items": items}))
    assert main([*PACK.split()[:3], "--input=zero.json", "--plot=q.png"]) == 0
    assert [axes.get_ylabel() for axes in figures[0].axes] == ["CPUs"]
