"""A shallow decision tree that gives each leaf the arm with the highest total reward.

Each split is chosen by the best two levels that can follow from it. A purely greedy tree would
miss an offer that pays only where two conditions both hold (Sverdrup et al., "policytree", 2020).
"""

from typing import NamedTuple

import numpy as np

DEPTH = 3

# A split must add this share of what the best arm for every row would add to a single arm.
_LEAST_WORTH = 0.02
_BISECTIONS = 10


class Leaf(NamedTuple):
    path: tuple[tuple[int, bool], ...]
    """The index of each question on the way here, and its answer."""
    arm: int

    def holds(self, answers: np.ndarray) -> np.ndarray:
        wanted = np.array([answer for _, answer in self.path], bool)
        return np.asarray((answers[:, [question for question, _ in self.path]] == wanted).all(1))


def choose(tree: list[Leaf], answers: np.ndarray) -> np.ndarray:
    return np.asarray(np.sum([leaf.arm * leaf.holds(answers) for leaf in tree], axis=0))


def fit(
    answers: np.ndarray, net: np.ndarray, costs: np.ndarray, budget: float | None
) -> list[Leaf]:
    """Returns the leaves of a tree that keeps the budget per row.

    Args:
        answers: Each row's answer to each yes-or-no question that the tree may ask.
        net: Each row's net gain under each arm.
        costs: The same for costs.
        budget: The most to spend per row, on average.
    """

    def grown(multiplier: float) -> tuple[list[Leaf], float, float]:
        rewards = net - multiplier * costs
        least = _LEAST_WORTH * (rewards.max(axis=1).sum() - rewards.sum(axis=0).max())
        tree = _grow(answers, rewards, DEPTH, least + 1e-9 * np.abs(rewards).sum())[0]
        chosen = np.arange(len(net)), choose(tree, answers)
        return tree, net[chosen].mean(), costs[chosen].mean()

    tree, _, spend = grown(0)
    if budget is None or spend <= budget:
        return tree
    worth = np.maximum(net[costs > 0] / costs[costs > 0], 0)
    low, high, best = 0.0, 1.0, ([Leaf((), 0)], 0.0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        tree, gain, spend = grown(np.quantile(worth[worth > 0], middle))
        low, high = (middle, high) if spend > budget else (low, middle)
        if spend <= budget and gain > best[1]:
            best = tree, gain
    return best[0]


def _grow(
    answers: np.ndarray, rewards: np.ndarray, depth: int, least: float
) -> tuple[list[Leaf], float]:
    """Returns the leaves, and their reward less `least` for each split."""
    totals = rewards.sum(axis=0)
    leaf = [Leaf((), int(totals.argmax()))], float(totals.max())
    if not depth or not answers.size:
        return leaf
    asked = answers.astype(np.float32)
    yes = rewards.T @ asked
    no = totals[:, None] - yes
    worth = [side.max(axis=0) for side in (yes, no)]
    if depth > 1:
        both = np.array([(asked.T * reward) @ asked for reward in rewards.T.astype(np.float32)])
        for side, (whole, then_yes) in enumerate([(yes, both), (no, yes[:, None] - both)]):
            split = then_yes.max(axis=0) + (whole[..., None] - then_yes).max(axis=0)
            worth[side] = np.maximum(worth[side], split.max(axis=1) - least)
    question = int(np.argmax(worth[0] + worth[1]))
    leaves, total = [], -least
    for answer in (True, False):
        rows = answers[:, question] == answer
        below, reward = _grow(answers[rows], rewards[rows], depth - 1, least)
        leaves += [Leaf(((question, answer), *each.path), each.arm) for each in below]
        total += reward
    return (leaves, total) if total > leaf[1] else leaf
