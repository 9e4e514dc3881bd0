"""Held-out data stays apart from training data, and its random numbers never change."""

import numpy as np

from zoo.core.splits import Streams, split_at_random, split_in_order


def test_streams_are_fixed_and_distinct():
    streams = Streams(validation=7, test=8)
    assert streams.validation_rng().random() == np.random.default_rng(7).random()
    assert streams.test_rng(3, 1).random() == np.random.default_rng([3, 8, 1]).random()


def test_a_random_split_gives_each_instance_to_one_part():
    train, validation, test, _ = split_at_random(range(20), np.random.default_rng(0), 10, 0.2, 0.1)
    assert (len(validation), len(test)) == (2, 4)
    assert sorted(train + validation + test) == list(range(20))


def test_too_few_instances_are_not_split_and_the_report_says_so(caplog):
    split = split_at_random("abc", np.random.default_rng(0), 10, 0.2)
    assert split.train == split.test == ["a", "b", "c"]
    assert "trained on" in split.test_description
    assert "none is held out" in caplog.text


def test_a_history_is_cut_in_order():
    assert split_in_order(200, 0.55, 0.7) == [range(110), range(110, 140), range(140, 200)]
