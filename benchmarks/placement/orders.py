"""How much the one-pass rules depend on the order of the apps, on the public batches and table.

python -m benchmarks.placement.orders
"""

import numpy as np

from benchmarks.data import offer_help, public_data
from benchmarks.placement.public import read_cases
from zoo.problems.placement import solution
from zoo.problems.placement.instances import empty_cluster
from zoo.problems.placement.solvers import mixes, rules
from zoo.problems.placement.solvers.rates import Rates

APPS, SLOTS, ORDERS = 7, 8, 40


def main() -> None:
    path = public_data() / "placement" / "throughput_table.csv"
    listed, measured = np.hsplit(np.loadtxt(path, delimiter=",", skiprows=1), 2)
    table, cases = measured[np.argsort(mixes.rank(listed.astype(int), SLOTS))], read_cases()

    def share_of_optimum(name: str, order: np.ndarray) -> float:
        def predict(counts: np.ndarray) -> np.ndarray:
            return table[mixes.rank(counts.astype(int)[:, order.argsort()], SLOTS)][:, order]

        rates, shares = Rates(predict, APPS, SLOTS), []
        for case in cases:
            apps, counts = (
                np.array(x)[order] for x in zip(*case.batch["containers"].items(), strict=True)
            )
            cluster = empty_cluster(apps, SLOTS, case.batch["nodes"], counts)
            score = solution.mean_throughput(cluster, rules.RULES[name](cluster, rates), rates)
            shares.append(100 * score / float(case.reference["optimum"]))
        return np.mean(shares)

    print("rule | % of the optimum in the table's order | in random orders: worst | mean | best")
    for name in rules.RULES:
        rng = np.random.default_rng(0)
        found = [share_of_optimum(name, rng.permutation(APPS)) for _ in range(ORDERS)]
        figures = share_of_optimum(name, np.arange(APPS)), min(found), np.mean(found), max(found)
        print(name, *(f"{x:.1f}" for x in figures), sep=" | ", flush=True)


if __name__ == "__main__":
    offer_help()
    main()
