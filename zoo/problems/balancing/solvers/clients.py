"""Dispatching a trace through the export job by job, as a live client would."""

import heapq

import numpy as np

from zoo.core.methods import Predict
from zoo.exporting.requests import only_row
from zoo.problems.balancing.dispatcher import Proxy, through_export
from zoo.problems.balancing.instances import OVERDUE, STATE_SIZE, Trace
from zoo.problems.balancing.signature import BACKLOGS, IN_FLIGHT, SIGNATURES


def by_jobs_in_flight(predict: Predict, trace: Trace) -> np.ndarray:
    proxy, servers = Proxy(through_export(predict), trace.rates), np.zeros(len(trace), int)
    free_at = np.full(len(trace.rates), -np.inf)
    finishes: list[tuple[float, int]] = []
    for job, now in enumerate(trace.arrival):
        while finishes and finishes[0][0] <= now:
            finish, finished = heapq.heappop(finishes)
            proxy.complete(finished, finish)
        server = servers[job] = proxy.arrive(job, trace.estimate[job], now)
        free_at[server] = max(free_at[server], now) + trace.durations(trace.size[job], server)
        heapq.heappush(finishes, (free_at[server], job))
    return servers


def by_backlogs(predict: Predict, trace: Trace) -> np.ndarray:
    servers, state = np.zeros(len(trace), int), np.zeros(STATE_SIZE)
    backlog, believed = np.zeros((2, len(trace.rates)))
    for job, (gap, estimate) in enumerate(zip(trace.gaps, trace.estimate, strict=True)):
        backlog = (backlog - gap).clip(0)
        is_busy = backlog > 0
        believed = (believed - gap).clip(0) * is_busy
        shown = np.where(believed > 0, believed, OVERDUE * estimate / trace.rates * is_busy)
        row = {"backlog": shown, "rates": trace.rates, "size": estimate, "state": state}
        reply = only_row(predict(SIGNATURES[BACKLOGS].request([row])))
        server = servers[job] = reply["server"]
        state = reply["next_state"]
        backlog[server] += trace.durations(trace.size[job], server)
        believed[server] += trace.durations(estimate, server)
    return servers


CLIENTS = {IN_FLIGHT: by_jobs_in_flight, BACKLOGS: by_backlogs}
