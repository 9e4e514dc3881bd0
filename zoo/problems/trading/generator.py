"""Generating synthetic prices."""

import numpy as np


def generate_prices(
    years: int = 8, pattern: float = 0.3, seed: int = 0, first_year: int = 2001
) -> dict[str, np.ndarray]:
    """Generates the columns of a price table, whose daily returns have a deviation of about 1%.

    Each return includes `pattern` times the return of two days before, which is early enough to
    trade on. With 0, the price is a random walk.
    """
    days = np.arange(str(first_year), str(first_year + years), dtype="datetime64[D]")
    days = days[np.is_busday(days)]
    returns = np.random.default_rng(seed).normal(0, 0.01, len(days))
    for day in range(2, len(days)):
        returns[day] += pattern * returns[day - 2]
    return {"date": days.astype(str), "close": (100 * np.cumprod(1 + returns)).round(4)}
