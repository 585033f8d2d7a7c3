"""What guard needs of a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from goodflops.spec.messages import Message


@dataclass(frozen=True)
class RunningJob:
    # As the scheduler and the ledger show it. It outlasts a restart, and `attempt` does not.
    name: str
    attempt: str
    queue: str
    # By each name under which a rank may report its host.
    node_of: dict[str, str]
    gpus: float | None
    # No rank of this attempt started before, on any clock of the cluster.
    earliest_s: float
    why_no_restart: Message | None
    # Where its ranks publish their progress.
    run: Path | None

    @property
    def nodes(self) -> list[str]:
        return sorted(set(self.node_of.values()))

    def node(self, host: str) -> str | None:
        return self.node_of.get(host) or self.node_of.get(host.partition(".")[0])


class Change(NamedTuple):
    """One command to the cluster. Making it twice does no harm."""

    action: str
    target: str
    make: Callable[[], object]
    is_needed: bool = True


class Scheduler(Protocol):
    name: str

    def running(self) -> list[RunningJob]: ...

    def confirm(self, job: RunningJob) -> bool:
        """Ask afresh whether this very attempt still runs. Raises if a restart would be refused."""

    def isolation(self, node: str, reason: str) -> list[Change]:
        """Nothing for a node that is already out, so that its first reason stays."""

    def restart(self, job: RunningJob) -> list[Change]: ...
