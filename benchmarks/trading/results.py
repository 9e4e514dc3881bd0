"""The walk forward on the S&P 500 from 2004 to 2018, over three seeds, beside the rules.

python -m benchmarks.trading.results

No setting was chosen on these years' results. For contrast, `reversal` is also scored with no costs
and traded at the close that it has just seen, which shows how good a bad rule can look.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

import zoo
from benchmarks.data import offer_help, public_data, record
from benchmarks.tables import write_row
from zoo.core.types import Json
from zoo.evaluation.report import print_report
from zoo.problems.trading import solution, solvers

RULES = ("buy_and_hold", "moving_average", "reversal")
# Each column's key in a summary, its unit, and its decimals for a rule and for a range of seeds.
COLUMNS = {
    "Final worth": ("final_worth", "", 4, 2),
    "Sharpe ratio": ("sharpe", "", 3, 2),
    "Worst drawdown": ("drawdown_percent", "%", 1, 0),
    "Trades": ("trades", "", 0, 0),
}


def write_table(rules: Mapping[str, Json], runs: Sequence[Json]) -> None:
    """Takes the summary of each rule, and that of the policy for each seed."""
    for column, (key, unit, decimals, fewer) in COLUMNS.items():
        for name, summary in rules.items():
            write_row("trading", f"`{name}`", {column: f"{summary[key]:.{decimals}f}{unit}"})
        values = [run[key] for run in runs]
        spread = f"{min(values):.{fewer}f} to {max(values):.{fewer}f}{unit}"
        write_row("trading", "`policy`", {column: spread})


def main() -> None:
    file = public_data() / "trading" / "sp500.csv"
    models = [
        zoo.train(
            "trading/default", input=file, seed=seed, run_dir=f"runs/benchmarks/trading-{seed}"
        )
        for seed in range(3)
    ]
    print_report(zoo.evaluate(models, input=file))
    prices = models[0].read(file, models[0].options({}))
    runs = [solution.summarize(prices, model.network.walk_forward(prices)) for model in models]
    print(*runs, sep="\n")
    worths = [run["final_worth"] for run in runs]
    rules = {name: solution.summarize(prices, solvers.RULES[name](prices)) for name in RULES}
    held = rules["buy_and_hold"]["final_worth"]
    record("trading", worst=min(worths), best=max(worths), buy_and_hold=held)
    write_table(rules, runs)
    # Shifting a decision one day earlier fills it at the very close that it was made from.
    hasty = np.roll(solvers.RULES["reversal"](prices), -1)
    print("reversal, misleading:", solution.summarize(dataclasses.replace(prices, cost=0), hasty))


if __name__ == "__main__":
    offer_help()
    main()
