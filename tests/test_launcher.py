"""bin/zoo, with a stand-in for pip. tests/test_installs.py runs the real one."""

import os
import platform
import runpy
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

LINUX = {
    "python_version": "3.12.1",
    "system": "Linux",
    "machine": "x86_64",
    "libc_ver": ("glibc", "2.36"),
    "mac_ver": ("", (), ""),
}
MAC = {"system": "Darwin", "machine": "arm64", "libc_ver": ("", ""), "mac_ver": ("14.2", (), "")}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs a copy of the launcher on a made-up platform, and returns what it asked pip for."""
    (tmp_path / "bin").mkdir()
    for name in ("bin/zoo", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)

    def launch(*arguments, pip_status=0, **machine):
        def call(command, stdout, **_):
            assert stdout is sys.stderr
            if "pip" in command:
                packages.append(command[-1])
                return pip_status
            (tmp_path / ".venv/bin").mkdir(parents=True, exist_ok=True)
            (tmp_path / ".venv/bin/python").touch()
            return 0

        packages = []
        with monkeypatch.context() as patch:
            for name, value in (LINUX | machine).items():
                patch.setattr(platform, name, lambda value=value: value)
            patch.setattr(subprocess, "call", call)
            patch.setattr(os, "environ", {})
            patch.setattr(os, "execv", lambda *_: None)
            patch.setattr(sys, "argv", ["bin/zoo", *arguments])
            runpy.run_path(tmp_path / "bin/zoo")["main"]()
        return packages

    return launch


def test_extras_are_installed_only_when_asked_for_and_then_kept(launch, tmp_path):
    assert launch("train") == ["."]
    assert launch("solve") == []
    assert launch("--with=dev", "--python") == [".[dev]"]
    assert launch("--with=dev", "--python") == launch("train") == []
    (tmp_path / "constraints.txt").write_text("numpy==2.4.5")
    assert launch("train") == [".[dev]"]


def test_an_unknown_extra_is_refused(launch):
    with pytest.raises(SystemExit, match=r"--with takes .*dev.*, not 'deb'"):
        launch("--with=deb", "list")


def test_a_failed_set_up_is_tried_again(launch):
    with pytest.raises(SystemExit, match="failed, as shown above"):
        launch("train", pip_status=1)
    assert launch("train") == ["."]


@pytest.mark.parametrize("machine", [{"machine": "aarch64"}, {"python_version": "3.14.0rc1"}, MAC])
def test_supported_platforms(launch, machine):
    assert launch("train", **machine) == ["."]


@pytest.mark.parametrize(
    ("machine", "named"),
    [
        ({"python_version": "3.10.12"}, "3.11 to 3.14, and python3 is 3.10.12"),
        ({"python_version": "3.15.0"}, "3.11 to 3.14"),
        (MAC | {"machine": "x86_64"}, "Intel Macs"),
        (MAC | {"mac_ver": ("11.7", (), "")}, "macOS 12 or later"),
        ({"system": "Windows", "machine": "AMD64"}, "WSL"),
        ({"machine": "armv7l"}, "Linux for armv7l"),
        ({"libc_ver": ("glibc", "2.17")}, "has glibc 2.17"),
        ({"libc_ver": ("", "")}, "Alpine"),
    ],
)
def test_an_unsupported_platform_is_refused_before_anything_is_made(
    launch, tmp_path, machine, named
):
    with pytest.raises(SystemExit, match=named):
        launch("train", **machine)
    assert not (tmp_path / ".venv").exists()
