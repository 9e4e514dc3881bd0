"""Stepping copies of an environment: in processes, with faults, and within a number of steps."""

import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.problems.control import environments
from zoo.problems.control.environments.copies import Copies, Template
from zoo.problems.control.instances import Episodes, Options

SLOW = "own_environments:Slow-v0"


def spaces_of(options):
    with environments.make(options) as env:
        return environments.spaces_of(env, options.env)


def play(env, seeds, action, is_slow=False, most_steps=None, **flags):
    def act(rows, memory):
        steps.append(len(rows))
        return np.full((len(rows), 1), action), memory

    options, steps = Options(env, **flags), []
    episodes = Episodes(options, seeds, is_slow=is_slow, most_steps=most_steps)
    return environments.play(episodes, spaces_of(options), act), sum(steps)


def test_only_a_slow_environment_gets_processes_and_they_change_no_return():
    for name, is_slow in ((SLOW, True), ("CartPole-v1", False)):
        with environments.make(Options(name)) as env:
            assert environments.wander(env, 9).is_slow == is_slow
    options = Options(SLOW)
    with Copies(Template(options, spaces_of(options)), 3, in_processes=True):
        assert len(multiprocessing.active_children()) == 3
    assert play(SLOW, range(11), 9.0, is_slow=True) == play(SLOW, range(11), 9.0)
    assert not multiprocessing.active_children()


def test_workers_do_not_share_numpys_global_random_numbers(monkeypatch):
    quiet, _ = play(SLOW, range(4), 9.0, is_slow=True)
    monkeypatch.setenv("GLOBAL_NOISE", "1")
    noisy, _ = play(SLOW, range(4), 9.0, is_slow=True)
    assert len(set(np.subtract(noisy, quiet).round(6))) == 4


IN_ANY_PROCESS = {
    "raise": r"step of own_environments:Slow-v0 failed at .*own_environments.py, line \d+ .*burst",
    "hang": r"step of own_environments:Slow-v0 hangs at .*own_environments.py, line \d+",
    "nan": "Slow-v0, the observation is not finite: its entry 0 is NaN",
    "reward": "Slow-v0, the reward is inf",
    "shape": r"Slow-v0, the observation has the shape \(5,\)",
}
IN_A_WORKER = {
    "crash": "Slow-v0 crashed its worker process",
    "deadlock": "Slow-v0 hangs in a worker",
}


@pytest.mark.parametrize(
    ("fault", "is_slow"),
    [(x, False) for x in IN_ANY_PROCESS] + [(x, True) for x in IN_ANY_PROCESS | IN_A_WORKER],
)
def test_a_fault_is_named_and_leaves_no_process(monkeypatch, capfd, fault, is_slow):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(zoo.UserError, match=(IN_ANY_PROCESS | IN_A_WORKER)[fault]):
        play(SLOW, range(2), 9.0, is_slow, step_timeout=0.5 if fault in "hang deadlock" else 60)
    assert not multiprocessing.active_children()
    assert capfd.readouterr().err == ""


HANGING_WORKERS = """
import multiprocessing, numpy as np, test_copies as t
options = t.Options(t.SLOW)
copies = t.Copies(t.Template(options, t.spaces_of(options)), 2, in_processes=True)
copies.begin({0: 0, 1: 1})
print(*(process.pid for process in multiprocessing.active_children()), flush=True)
copies.step(np.full((2, 1), 9.0))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_hanging_workers_end_when_their_parent_is_killed(monkeypatch):
    def is_running(pid):
        try:
            return Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    monkeypatch.setenv("FAULT", "hang")
    monkeypatch.setenv("AFTER", "0")
    command = [sys.executable, "-c", HANGING_WORKERS]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE) as parent:
        workers = parent.stdout.readline().decode().split()
        assert list(map(is_running, workers)) == [True, True]
        parent.kill()
    give_up = time.monotonic() + 30
    while any(map(is_running, workers)):
        assert time.monotonic() < give_up
        time.sleep(0.05)


@settings(max_examples=30)
@given(st.integers(1, 12), st.integers(0, 200), st.integers(1, 20))
def test_rationed_episodes_are_the_first_ones_whole_and_keep_to_their_steps(longest, more, count):
    everything, _ = play("CartPole-v1", range(count), 0, max_steps=longest)
    rationed, steps = play("CartPole-v1", range(count), 0, False, longest + more, max_steps=longest)
    assert steps <= longest + more
    assert rationed == everything[: max(len(rationed), 1)]
    assert len(rationed) == count or steps == longest + more


def test_a_controller_that_is_a_class_is_made_afresh_for_each_episode():
    options = Options("own_environments:Recall-v0", baseline="own_environments:Counter")
    assert environments.play(Episodes(options, range(20)), spaces_of(options), None) == [1] * 20


@pytest.mark.parametrize(
    ("baseline", "cause"),
    [
        ("rules.py:act", "must be MODULE:FUNCTION"),
        ("absent:act", "No module named 'absent'"),
        ("own_environments:absent", "own_environments has no function 'absent'"),
        ("own_environments:overdrive", "is not in Dict("),
    ],
)
def test_a_faulty_controller_is_refused_before_training(refuses, tmp_path, baseline, cause):
    flags = "--env=own_environments:Plant-v0", f"--baseline={baseline}", "--total_steps=1000"
    assert cause in refuses("train", "--gin_file=control/default", f"--run_dir={tmp_path}", *flags)
    assert not list(tmp_path.iterdir())
