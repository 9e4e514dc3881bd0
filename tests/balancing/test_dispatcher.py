"""The live dispatcher's bookkeeping, with the shortest queue standing in for the network."""

import numpy as np
import pytest

import zoo
from zoo.problems.balancing.dispatcher import Proxy, through_export


class ShortestQueue:
    def __call__(self, request, signature):
        self.request = request
        server = np.lexsort((-request["rates"][0], request["in_flight"][0]))[:1]
        return {"status": np.array(["ok"]), "server": server, "next_state": request["state"]}


def jobs_per_server(dispatcher, jobs, fails):
    """Sends jobs one at a time. `fails` says whether a server fails the job that it just got."""
    servers = []
    for job in range(jobs):
        servers.append(dispatcher.arrive(job))
        (dispatcher.cancel if fails(servers[-1]) else dispatcher.complete)(job)
    return np.bincount(servers, minlength=3).tolist()


def test_one_wild_estimate_does_not_become_the_usual_one():
    dispatcher = Proxy(through_export(predict := ShortestQueue()), [1, 1])
    for job, estimate in enumerate([1e9, 1, 1, None]):
        dispatcher.arrive(job, estimate)
    assert predict.request["estimate"].tolist() == [1]


def test_a_server_that_fails_every_job_gets_few_until_it_recovers():
    dispatcher = Proxy(through_export(ShortestQueue()), [1, 2, 4])
    assert jobs_per_server(dispatcher, 500, lambda server: server == 2)[2] <= 10
    assert jobs_per_server(dispatcher, 500, lambda server: False)[2] >= 300


def test_a_server_that_fails_most_jobs_gets_few():
    dispatcher, rng = Proxy(through_export(ShortestQueue()), [1, 2, 4]), np.random.default_rng(0)
    assert jobs_per_server(dispatcher, 500, lambda s: s == 2 and rng.random() < 0.8)[2] <= 25


def test_jobs_are_still_sent_if_every_server_fails():
    assert (
        sum(jobs_per_server(Proxy(through_export(ShortestQueue()), [1, 2, 4]), 100, lambda _: True))
        == 100
    )


def test_a_client_that_leaves_is_not_held_against_the_server():
    dispatcher = Proxy(through_export(ShortestQueue()), [1, 4])
    for job in range(20):
        assert dispatcher.arrive(job) == 1
        dispatcher.cancel(job, failed=False)


def test_a_server_can_be_taken_out_and_put_back():
    dispatcher = Proxy(through_export(ShortestQueue()), [4, 2, 1])
    assert dispatcher.arrive("running") == 0
    dispatcher.disable(0)
    dispatcher.complete("running")
    assert jobs_per_server(dispatcher, 5, lambda _: False) == [0, 5, 0]
    dispatcher.disable(1)
    dispatcher.disable(2)
    with pytest.raises(zoo.UserError, match="Every server is disabled"):
        dispatcher.arrive("next")
    with pytest.raises(zoo.UserError, match="from 0 to 2"):
        dispatcher.enable(-1)
    dispatcher.enable(0)
    assert dispatcher.arrive("next") == 0
