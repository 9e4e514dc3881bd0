"""Which version each request reaches after `export`, --canary, --promote and --roll_back."""

import random
import shutil
from pathlib import Path

import pytest
import yaml

import zoo
from zoo.cli.main import main
from zoo.exporting import canaries, layout, migration, model_config, publish, signatures, verify
from zoo.serving import catalog
from zoo.serving.roster import Roster

RELEASED_COMPOSE = """\
services:
  serving:
    image: tensorflow/serving:2.20.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:/models:ro
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=5
      - --allow_version_labels_for_unavailable_models=true
      - --monitoring_config_file=/models/monitoring.config
      - --enable_grpc_healthcheck_service=true
"""
# The versions and the labels that each history left, when canaries were marked by labels.
LABELLED = {
    "canary": (2, {"stable": 1, "canary": 2}),
    "promoted": (2, {"stable": 2, "previous": 1}),
    "rolled back or killed": (2, {"stable": 1}),
    "second canary": (3, {"stable": 1, "canary": 3}),
    "second canary promoted": (3, {"stable": 3, "previous": 1}),
    "third canary": (4, {"stable": 3, "canary": 4}),
}


@pytest.fixture
def base(tmp_path, monkeypatch):
    """An export directory whose versions are empty folders, so that an export takes no time."""
    monkeypatch.setattr(signatures, "signatures_of", lambda model: {})
    monkeypatch.setattr(publish, "_write", lambda *_: None)
    for check in ("verify", "check_loads", "check_compatible"):
        monkeypatch.setattr(verify, check, lambda *_: None)
    monkeypatch.setattr(canaries.time, "sleep", lambda _: None)
    (folder := tmp_path / "served" / "shop").mkdir(parents=True)
    return folder


def export(base, step):
    flags = {"plain": ["--model=offloading"], "canary": ["--model=offloading", "--canary"]}
    return main(["export", f"--export_dir={base}", *flags.get(step, [f"--{step}"])])


def configure(base, rest="", path="/models/shop", platform='model_platform: "tensorflow"'):
    entry = f'config {{ name: "shop" base_path: "{path}" {platform} {rest} }}'
    base.with_name("models.config").write_text(f"model_config_list {{ {entry} }}")


def with_labels(base, count, labels):
    for number in range(1, count + 1):
        (base / str(number)).mkdir()
    versions = " ".join(f"versions: {number}" for number in sorted(labels.values()))
    named = " ".join(f'version_labels {{ key: "{x}" value: {n} }}' for x, n in labels.items())
    configure(base, f"model_version_policy {{ specific {{ {versions} }} }} {named}")
    base.with_name("compose.yaml").write_text(RELEASED_COMPOSE)


def loaded(models):
    """The versions that a server loads for each of these entries, highest first."""
    wanted = {model.name: catalog._wanted(model) for model in models}
    return {x: [int(each.name) for each in folders[:n]] for x, (folders, n) in wanted.items()}


def by_zoo_serve(base):
    roster = Roster({}, [base.parent])
    return loaded((roster.models() | roster.canaries()).values())


def by_tf_serving(base):
    files = filter(Path.exists, map(base.with_name, ("models.config", "canaries.config")))
    return loaded(model for file in files for model in model_config.local_entries(file))


def check(base, stable, canary, withdrawn):
    assert int(layout.versions(base)[-1].name) == stable, "A server without a configuration"
    assert int(model_config.current(base).name) == stable
    for live in filter(None, (by_zoo_serve(base), by_tf_serving(base))):
        assert (live["shop"][0], live.get("shop-canary")) == (stable, canary and [canary])
        assert not {canary, *withdrawn} & set(live["shop"])
    labels = dict(model_config.local_entry(base).version_labels)
    assert labels in ({}, {"stable": stable})


@pytest.mark.parametrize("history", [None, *LABELLED])
@pytest.mark.parametrize("first", ["plain", "canary", "promote", "roll_back"])
def test_every_request_reaches_the_right_version_whatever_the_steps(base, history, first):
    highest, labels = LABELLED.get(history, (1, {"stable": 1}))
    stable, canary, previous = map(labels.get, ("stable", "canary", "previous"))
    withdrawn = set(range(1, highest + 1)) - {1, *labels.values()}
    if history:
        with_labels(base, highest, labels)
        live = by_zoo_serve(base)
        assert (live["shop"][0], live.get("shop-canary")) == (stable, canary and [canary])
    else:
        assert export(base, "plain") == 0
    steps = random.Random(f"{history}{first}").choices(
        ["plain", "canary", "promote", "roll_back"], k=8
    )
    for step in (first, *steps):
        status, expected = export(base, step), 0
        if step == "plain":
            stable, previous = (highest := highest + 1), None
        elif step == "canary" and not canary:
            canary, previous = (highest := highest + 1), None
        elif step == "promote" and canary:
            promoted = canary if canary > stable else (highest := highest + 1)
            stable, previous, canary = promoted, stable, None
        elif step == "roll_back" and canary:
            withdrawn, canary = withdrawn | {canary}, None
        elif step == "roll_back" and previous:
            withdrawn, stable, previous = withdrawn | {stable}, previous, None
        else:
            expected = 2
        assert status == expected
        check(base, stable, canary, withdrawn)
        assert bool(model_config.local_entry(base).version_labels) == bool(history)
    assert {int(x.name) for x in layout.versions(base / "withdrawn")} == withdrawn


def test_the_first_canary_is_stable_and_a_failed_one_changes_nothing(base, monkeypatch):
    assert export(base, "canary") == 0
    monkeypatch.setattr(verify, "verify", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        zoo.export("offloading", base, canary=True)
    check(base, 1, None, ())


@pytest.mark.parametrize("folder", ["shop/canary", "shop/withdrawn", "shop-canary"])
def test_a_plain_export_cannot_take_the_canarys_place(base, folder):
    assert [export(base, "plain"), export(base, "canary")] == [0, 0]
    assert export(base.parent / folder, "plain") == 2
    check(base, 1, 2, [])


def test_no_canary_is_listed_for_the_production_server(base):
    export(base, "plain"), export(base, "canary")
    services = yaml.safe_load(base.with_name("compose.yaml").read_text())["services"]
    for service, name in (("serving", "shop"), ("canaries", "shop-canary")):
        config = base.with_name(Path(services[service]["command"][0]).name)
        assert [model.name for model in model_config.read(config)] == [name]
        assert "--max_num_load_retries=0" in services[service]["command"]


def test_an_upgrade_that_was_killed_can_be_repeated(base, monkeypatch):
    with_labels(base, *LABELLED["second canary"])
    with monkeypatch.context() as patch:
        patch.setattr(model_config, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            migration.upgrade(base)
    assert by_zoo_serve(base) == {"shop": [1], "shop-canary": [3]}
    assert export(base, "promote") == 0
    check(base, 3, None, {2})


def test_only_an_unedited_compose_file_is_replaced(base, capsys):
    with_labels(base, *LABELLED["promoted"])
    (compose := base.with_name("compose.yaml")).write_text(RELEASED_COMPOSE + "# Ours.\n")
    export(base, "canary")
    assert compose.read_text().endswith("# Ours.\n")
    assert "starts no server for canaries" in capsys.readouterr().err
    compose.write_text(RELEASED_COMPOSE)
    export(base, "promote")
    assert "canaries.config" in compose.read_text()


def test_the_users_own_labels_stay_live(base):
    with_labels(base, 4, {"audit": 2, "stable": 3, "canary": 4})
    assert export(base, "plain") == 0
    assert dict(model_config.local_entry(base).version_labels) == {"audit": 2, "stable": 5}
    assert by_tf_serving(base) == {"shop": [5, 3, 2, 1], "shop-canary": [4]}


def test_a_linked_export_directory_uses_the_configuration_beside_the_link(base, tmp_path):
    base.rmdir()
    (tmp_path / "data" / "shop" / "1").mkdir(parents=True)
    base.symlink_to(tmp_path / "data" / "shop")
    export(base, "canary")
    check(base, 1, 2, ())
    assert not (tmp_path / "data" / "models.config").exists()


def test_a_new_model_is_listed_as_its_neighbours_are(base):
    (base / "1").mkdir()
    configure(base, path=base)
    export(base.with_name("new"), "plain")
    listed = model_config.read(base.with_name("models.config"))
    assert [model.base_path for model in listed] == [str(base), str(base.with_name("new"))]


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"path": "shop"}, "base_path is not absolute"),
        ({"platform": ""}, 'model_platform: "tensorflow"'),
        ({"platform": 'model_platform: "torch"'}, 'model_platform: "tensorflow"'),
        ({"rest": '} config { name: "shop"'}, "there twice"),
        ({"rest": 'version_labels { key: "stable" value: 1 }'}, "labels version 1"),
    ],
)
def test_a_configuration_that_would_not_serve_what_it_says_is_refused(base, refuses, entry, named):
    for number in "12":
        (base / number).mkdir()
    configure(base, **entry)
    assert named in refuses("export", "--model=offloading", f"--export_dir={base}")
    for given in (base, base.parent):
        assert named in refuses("serve", f"--model={given}", "--port=0", "--rest_api_port=0")


def test_a_version_that_would_not_be_served_is_not_published(base, refuses, tmp_path):
    plain = "export", "--model=offloading", f"--export_dir={base}"
    (base / "1").mkdir()
    configure(base, "model_version_policy { specific { versions: 1 } }")
    assert "Add 'versions: 2'" in refuses(*plain)
    configure(base, path=shutil.copytree(base, tmp_path / "other"))
    assert "from another folder" in refuses(*plain)
    configure(base)
    shutil.copytree(base, base.with_name("shop-canary"))
    assert "the name of another model" in refuses(*plain, "--canary")
    assert [path.name for path in base.iterdir()] == ["1"]


def test_an_export_with_a_shipped_models_name_is_not_passed_over(base, refuses, monkeypatch):
    monkeypatch.chdir(base)
    Path("offloading", "1").mkdir(parents=True)
    assert "Write ./offloading" in refuses("serve", "--model=offloading")
