"""The child process of `highs.py`. It imports nothing of the zoo, so that it starts quickly."""

import os
import pickle
import sys
import time

from scipy import optimize


def main() -> None:
    solver, arguments, deadline = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # What HiGHS prints must not mix with the reply.
        options = arguments.get("options", {}) | {"time_limit": max(deadline - time.time(), 0)}
        pickle.dump(getattr(optimize, solver)(**arguments | {"options": options}), reply)
    os._exit(0)  # The parent waits for the exit, and Python's own takes tenths of a second.


if __name__ == "__main__":
    main()
