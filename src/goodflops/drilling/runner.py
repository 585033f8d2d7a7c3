"""What a drill asks of a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

State = Literal["waiting", "running"]


@dataclass(frozen=True)
class Node:
    address: str
    gpus: int


@dataclass(frozen=True)
class Launch:
    """`command` runs once on each node, in the parent of `folder`, and has the nodes to itself."""

    name: str
    nodes: Sequence[str]
    command: list[str]
    folder: Path
    limit_s: float
    is_low: bool = False
    priority: str | None = None


class Runner(Protocol):
    """It knows the jobs of one run by `run`, with which their names begin, and touches no others."""

    # As `ingest` takes it.
    source: str | None

    def describe(self, nodes: Sequence[str]) -> dict[str, Node]:
        """Raise an error for a node that is unknown or out of service."""

    def submit(self, launch: Launch) -> list[str]:
        """Return the job's ids as the ledger has them."""

    def states(self) -> dict[str, State]:
        """By name, the jobs that have not ended."""

    def cancel(self, name: str) -> None: ...

    def cancel_all(self) -> None: ...

    def others_on(self, node: str) -> list[str]:
        """Jobs that are not the drill's."""

    def take_down(self, node: str) -> None: ...

    def bring_back(self, node: str) -> None:
        """Only if it is this run that took it down."""
