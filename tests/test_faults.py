"""What can go wrong in a run, each through the real command."""

import functools
import random
import signal

import numpy as np
import pytest

import zoo

import forks
from helpers import KNAPSACK_GIN, flat_weights, read_metrics

pytestmark = pytest.mark.slow


def train(run, fault=None, *arguments):
    before = fault and functools.partial(fault, *arguments)
    return forks.Command(
        "train", f"--gin_file={KNAPSACK_GIN}", f"--run_dir={run}", before=before
    ).finish()


def assert_ends_as_an_unbroken_run(run, unbroken):
    status, printed = train(run)
    assert status == 0, printed
    assert "better than the best rule" in printed
    weights = (flat_weights(zoo.load(folder).network) for folder in (run / "export", unbroken))
    np.testing.assert_array_equal(*weights)
    assert read_metrics(run) == read_metrics(unbroken)
    assert [path.name for path in (run / "export").iterdir()] == ["1"]
    assert not list(run.rglob(".partial-*"))
    return printed


def test_twenty_kills_change_nothing(knapsack_run, tmp_path):
    rng = random.Random(0)
    kills = [(forks.signal_at_step, rng.randrange(22), 9, rng.uniform(0, 0.02)) for _ in range(12)]
    kills += [(forks.die_writing, "checkpoints", count) for count in (0, 0, 1)]
    kills += [(forks.die_writing, "metrics.csv", 0), (forks.die_writing, "weights.h5", 0)]
    rng.shuffle(kills)
    kills += [(forks.die_writing, "evaluation.json", 0)]
    kills += [(forks.die_writing, "export", count) for count in (0, 3)]
    assert len(kills) == 20
    for kill in kills:
        status, printed = train(tmp_path, *kill)
        assert status == -signal.SIGKILL, printed
    assert_ends_as_an_unbroken_run(tmp_path, knapsack_run)


def test_stops_a_damaged_checkpoint_a_full_disk_and_a_bad_loss_lose_nothing(knapsack_run, tmp_path):
    for number in (signal.SIGINT, signal.SIGTERM):
        status, printed = train(tmp_path, forks.signal_at_step, 25, number)
        assert (status, printed.splitlines()[-1][:17]) == (130, "Stopped and saved")
    newest = max((tmp_path / "checkpoints").iterdir())
    assert int(newest.stem[3:]) > 45
    newest.write_bytes(newest.read_bytes()[:-200])

    status, printed = train(tmp_path, forks.poison_at_step, 30)
    assert f"warning: {newest} is damaged" in printed
    assert (status, "no longer finite" in printed.splitlines()[-1]) == (1, True)
    # The smaller limit stops a checkpoint, and the larger one the export.
    for size in (4_000, 90_000):
        status, printed = train(tmp_path, forks.limit_files_at_step, 5, size)
        assert status == 1, printed
        assert printed.splitlines()[-1].startswith(f"error: {tmp_path} cannot be written: File too")
        assert zoo.load(tmp_path).weights_digest()
    assert "Traceback" not in assert_ends_as_an_unbroken_run(tmp_path, knapsack_run)


@pytest.mark.parametrize("flag", ["--workers=0", "--devices=-1", "--workers=1000"])
def test_counts_are_checked(flag, refuses, tmp_path):
    assert "from 1 to 256" in refuses("train", f"--gin_file={KNAPSACK_GIN}", flag)
