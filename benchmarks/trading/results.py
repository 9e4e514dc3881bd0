"""The walk forward on the S&P 500 from 2004 to 2018, over three seeds, beside the rules.

python -m benchmarks.trading.results

No setting was chosen on these years' results. For contrast, `reversal` is also scored with no costs
and traded at the close that it has just seen, which shows how good a bad rule can look.
"""

import dataclasses

import numpy as np

import zoo
from benchmarks.data import offer_help, public_data, record
from zoo.evaluation.report import print_report
from zoo.problems.trading import solution, solvers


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
    held = solution.summarize(prices, solvers.RULES["buy_and_hold"](prices))["final_worth"]
    record("trading", worst=min(worths), best=max(worths), buy_and_hold=held)
    # Shifting a decision one day earlier fills it at the very close that it was made from.
    hasty = np.roll(solvers.RULES["reversal"](prices), -1)
    print("reversal, misleading:", solution.summarize(dataclasses.replace(prices, cost=0), hasty))


if __name__ == "__main__":
    offer_help()
    main()
