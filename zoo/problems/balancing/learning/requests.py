"""Dispatching a trace through the export job by job, as a live client would. No TensorFlow."""

import heapq

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.exporting.requests import only_row
from zoo.problems.balancing.instances import OVERDUE, STATE_SIZE, Trace
from zoo.problems.balancing.learning.dispatcher import Proxy
from zoo.problems.balancing.solution import as_method


def by_proxy(predict: Predict) -> Method:
    """Replays a trace through the signature that takes the jobs in flight."""

    def replay(trace: Trace) -> np.ndarray:
        proxy, servers = Proxy(predict, trace.rates), np.zeros(len(trace), int)
        free_at, finishes = np.full(len(trace.rates), -np.inf), list[tuple[float, int]]()
        for job, now in enumerate(trace.arrival):
            while finishes and finishes[0][0] <= now:
                finish, finished = heapq.heappop(finishes)
                proxy.complete(finished, finish)
            server = servers[job] = proxy.arrive(job, trace.estimate[job], now)
            free_at[server] = max(free_at[server], now) + trace.durations(trace.size[job], server)
            heapq.heappush(finishes, (free_at[server], job))
        return servers

    return as_method(replay)


def by_export(predict: Predict) -> Method:
    """Replays a trace through the signature that takes backlogs."""

    def replay(trace: Trace) -> np.ndarray:
        servers, state = np.zeros(len(trace), int), np.zeros((1, STATE_SIZE))
        backlog, believed = np.zeros((2, len(trace.rates)))
        fleet = {"server_count": np.array([len(trace.rates)], np.int32), "rates": trace.rates[None]}
        for job, gap in enumerate(trace.gaps):
            backlog = (backlog - gap).clip(0)
            believed = (believed - gap).clip(0) * (backlog > 0)
            overdue = OVERDUE * trace.estimate[job] / trace.rates * (backlog > 0)
            now = {
                "backlog": np.where(believed > 0, believed, overdue)[None],
                "size": trace.estimate[job, None],
                "state": state,
            }
            reply = only_row(predict(fleet | now))
            server = servers[job] = reply["server"]
            state = reply["next_state"][None]
            backlog[server] += trace.durations(trace.size[job], server)
            believed[server] += trace.durations(trace.estimate[job], server)
        return servers

    return as_method(replay)
