"""Dispatching a trace through the export job by job, as a live client would. No TensorFlow."""

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Json
from zoo.exporting.requests import only_row
from zoo.problems.balancing.instances import OVERDUE, STATE_SIZE, Trace
from zoo.problems.balancing.solution import describe


def by_export(predict: Predict) -> Method:
    def export(trace: Trace, _: Budget) -> Json:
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
        return describe(trace, servers)

    return export
