"""The benchmarks' scripts import, and explain themselves without starting to measure."""

import pytest

from benchmarks import everything

from helpers import ROOT, run_python

ASK_FOR_HELP = """
import runpy, sys

for name in sys.argv[1:]:
    sys.argv[1:] = ["--help"]
    try:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        assert not stop.code, (name, stop.code)
    else:
        sys.exit(f"{name} ran instead of printing its help.")
"""


@pytest.mark.slow
def test_every_script_prints_its_help():
    scripts = everything.scripts()
    modules = [f"benchmarks.{name}" for name in ("everything", *scripts)]
    printed = "".join(run_python("-c", ASK_FOR_HELP, *modules, cwd=ROOT)[0].split())
    assert [name for name in modules if f"python-m{name}" not in printed] == []
