"""`zoo list`, the README and the models' pages give the figures that the benchmarks wrote."""

import json
import re

import pytest

from benchmarks import data
from zoo.cli.headlines import FIGURES_FILE, read_headlines
from zoo.cli.main import main
from zoo.core import registry

from helpers import ROOT

HEADLINES, FIGURES = read_headlines(), json.loads(FIGURES_FILE.read_text())


def on_one_line(text):
    return " ".join(text.split())


def card(name):
    return (ROOT / "docs" / f"{name.partition('/')[0]}.md").read_text()


def states(text, figure):
    """Whether the text has the figure, rounded to three digits or more, or to a decimal place."""
    return any(
        abs(float(number) - abs(figure)) < 0.501 / 10 ** len(number.partition(".")[2])
        for number in re.findall(r"\d+\.\d+|\d{3,}", text)
    )


def test_every_problem_and_every_stored_figure_has_a_headline():
    assert set(HEADLINES) == set(FIGURES) >= set(registry.built_in_names())


@pytest.mark.parametrize("name", [name for name in HEADLINES if "/" not in name])
def test_the_readme_and_the_top_of_the_card_give_the_headline(name):
    (row,) = re.findall(rf"(?m)^\|.*\(docs/{name}\.md\).*", (ROOT / "README.md").read_text())
    assert HEADLINES[name].result in row
    assert HEADLINES[name].result in on_one_line(card(name).partition("\n## ")[0])


@pytest.mark.parametrize("name", FIGURES)
def test_the_results_of_the_card_give_every_stored_figure(name):
    results = card(name).partition("\n## Results")[2]
    assert {key: x for key, x in FIGURES[name].items() if not states(results, x)} == {}


def test_list_gives_the_headlines_of_every_shipped_model(capsys):
    assert main(["list"]) == 0
    entries = dict(re.findall(r"(?m)^(\S+): .*((?:\n  .*)+)", capsys.readouterr().out))
    assert list(entries) == list(registry.shipped_models())
    for headline in HEADLINES.values():
        if headline.model in entries:
            assert headline.result in on_one_line(entries[headline.model])


def test_a_benchmark_changes_only_the_figures_that_it_measured(tmp_path, monkeypatch):
    file = tmp_path / "figures.json"
    file.write_text(json.dumps(FIGURES))
    monkeypatch.setattr(data, "FIGURES_FILE", file)
    data.record("routing", export=12.345678)
    expected = FIGURES | {"routing": FIGURES["routing"] | {"export": 12.346}}
    assert json.loads(file.read_text()) == expected
