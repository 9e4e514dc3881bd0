"""Measuring CPU time, and the longest stretch of it in which Python could not handle a signal."""

import signal
import time


class Stopwatch:
    def __enter__(self) -> "Stopwatch":
        self._started = self._last = time.process_time()
        self.longest_deaf_spell = 0.0
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._tick()
        self.seconds = self._last - self._started

    def _tick(self, *_: object) -> None:
        now = time.process_time()
        self.longest_deaf_spell = max(self.longest_deaf_spell, now - self._last)
        self._last = now
