"""A graph of who needs whom, and where its edges end. It knows nothing of what the nodes are."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, Literal, TypeVar

Node = TypeVar("Node", bound=Hashable)

# How an edge is known:
#   read      from the kernel, the lock itself, the call's arguments or Flight Recorder
#   inferred  from stacks, source or the order of ends
#   guessed   nothing points to it, but it is at work and nobody likelier is
#   possible  it could end the wait. That keeps a job from being ended, and is no ground for blame
Known = Literal["read", "inferred", "guessed", "possible"]
# Edges that rest on evidence from the run.
SURE: tuple[Known, ...] = ("read", "inferred")


class Graph(ABC, Generic[Node]):
    """A node's edges are asked for when it is first reached, so what nobody needs costs nothing."""

    def __init__(self) -> None:
        self._edges: dict[Node, list[tuple[Node, Known]]] = {}
        self._needs: dict[Node, list[Node]] = {}

    @abstractmethod
    def _edges_from(self, node: Node) -> list[tuple[Node, Known]]: ...

    def edges(self, node: Node) -> list[tuple[Node, Known]]:
        edges = self._edges.get(node)
        if edges is None:
            edges = self._edges[node] = self._edges_from(node)
            self._needs[node] = [target for target, known in edges if known != "possible"]
        return edges

    def needs(self, node: Node) -> list[Node]:
        """Returns the targets of the node's edges, without those that are only possible."""
        if node not in self._needs:
            self.edges(node)
        return self._needs[node]

    def reach(self, starts: Iterable[Node], *, possible: bool = False) -> list[Node]:
        """Returns the starts and all that they lead to, nearest first."""
        found = list(seen := dict.fromkeys(starts))
        for node in found:
            for target in [edge[0] for edge in self.edges(node)] if possible else self.needs(node):
                if target not in seen:
                    seen[target] = None
                    found.append(target)
        return found

    def ends(self, starts: Iterable[Node]) -> list[list[Node]]:
        """Returns where the edges from `starts` end: each end is a node that needs nobody, or nodes
        that need only each other.
        """
        # Tarjan's strongly connected components, without recursion, since a pipeline can have thousands of stages.
        order: dict[Node, int] = {}
        lowest: dict[Node, int] = {}
        open_nodes: list[Node] = []
        ends = []
        for start in (node for node in starts if node not in order):
            path = [(start, iter(self.needs(start)), len(open_nodes))]
            order[start] = lowest[start] = len(order)
            open_nodes.append(start)
            while path:
                node, targets, depth = path[-1]
                for target in targets:
                    if target not in order:
                        path.append((target, iter(self.needs(target)), len(open_nodes)))
                        order[target] = lowest[target] = len(order)
                        open_nodes.append(target)
                        break
                    if target in lowest:
                        lowest[node] = min(lowest[node], order[target])
                else:
                    path.pop()
                    if path and lowest[node] < order[node]:
                        lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                        continue
                    component, open_nodes[depth:] = open_nodes[depth:], []
                    members = set(component)
                    if all(map(members.issuperset, map(self.needs, component))):
                        ends.append(component)
                    for member in component:
                        del lowest[member]
        return ends

    def leading_to(self, ends: Iterable[Node], among: Iterable[Node]) -> dict[Node, tuple[Node, Known]]:
        """Returns the first step of the shortest path to these ends from each node that has one, the
        nearest node first.
        """
        waiters: dict[Node, list[tuple[Node, Known]]] = defaultdict(list)
        for node in among:
            for target, known in self.edges(node):
                if known != "possible":
                    waiters[target].append((node, known))
        found = list(ends)
        seen, steps = set(found), {}
        for target in found:
            for node, known in waiters.get(target, ()):
                if node not in seen:
                    seen.add(node)
                    found.append(node)
                    steps[node] = target, known
        return steps
