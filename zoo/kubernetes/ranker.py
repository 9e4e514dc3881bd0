"""What a model must provide to advise a scheduler."""

import abc
from collections.abc import Sequence

from zoo.kubernetes.census import Census
from zoo.kubernetes.constraints import Node, NodeTable
from zoo.kubernetes.objects import Template
from zoo.kubernetes.scheduler import Cluster


class Ranker(abc.ABC):
    """A model's opinion of the nodes of a live cluster."""

    @abc.abstractmethod
    def __call__(
        self, pod: Template, candidates: Sequence[str], cluster: Cluster
    ) -> dict[str, float]:
        """Scores the candidates that it accepts. Higher is better, and the first wins a tie."""

    def example(self) -> Template:
        """Returns a pod on which the model has an opinion."""
        return Template()

    def warm_up(self) -> None:
        """Calls the model once, so that no real request waits for it to compile."""
        self(self.example(), ["node"], Cluster(NodeTable([Node("node", {}, {})]), Census()))
