import os
import types
from collections import Counter
from pathlib import Path

import hypothesis
import pytest

import zoo
from zoo.core import kernels, process

from helpers import KNAPSACK_GIN

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# Otherwise the notice would land in the output of whichever test first compiles a kernel.
kernels.announce_compilation()
process.favour_speed()


@pytest.fixture(autouse=True)
def fresh_warnings():
    zoo.errors.warn_once.cache_clear()


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("ZOO_DATA")
    if not folder:
        pytest.skip("needs the public data: set ZOO_DATA to its folder")
    return Path(folder)


@pytest.fixture(scope="session")
def knapsack_run(tmp_path_factory):
    """A finished run of the example problem. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "packing"
    zoo.train(KNAPSACK_GIN, run_dir=folder)
    return folder


@pytest.fixture(scope="session")
def shipped():
    return zoo.load("offloading")


@pytest.fixture
def no_export(monkeypatch):
    """Ends a run without its export, and without the untrained network in its report.

    Tracing the rest takes most of a short run's time. tests/serving exports every problem.
    """
    from zoo.training import experiment

    def compare(models, judge, budget, start, whole=experiment.compare):
        if models[0].problem.name != "uplift":  # Its page shows them all.
            judge.skipped += ("export", "untrained policy", "untrained export")
        return whole(models, judge, budget, start)

    monkeypatch.setattr(experiment, "compare", compare)
    stand_in = types.SimpleNamespace(
        export=lambda model, folder: (folder / "1").mkdir(parents=True)
    )
    monkeypatch.setattr(experiment, "publish", stand_in)


@pytest.fixture
def figures(monkeypatch):
    """Every Matplotlib figure that is saved during the test."""
    from matplotlib.figure import Figure

    def save_and_note(figure, *arguments, save=Figure.savefig, **options):
        saved.append(figure)
        return save(figure, *arguments, **options)

    saved = []
    monkeypatch.setattr(Figure, "savefig", save_and_note)
    return saved


@pytest.fixture
def refuses(capsys):
    """Runs a command that must fail as a user's mistake, and returns its one-line message."""
    from zoo.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert printed.err.startswith("error: ")
        assert printed.err.count("\n") == 1
        return printed.err

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share costly fixtures, as a folder or a file does, go to the same worker.

    The groups with the most slow tests come first, so that both workers end at about the same time.
    """

    def group(item):
        return item.nodeid.split("::")[0].split("/")[1]

    slow = Counter(group(item) for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[group(item)])
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
