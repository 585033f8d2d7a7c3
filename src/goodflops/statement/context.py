"""What every step of building one statement needs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from goodflops.spec.cluster import Cluster
from goodflops.spec.messages import Message
from goodflops.spec.records import JobSource
from goodflops.statement.result import Clock

if TYPE_CHECKING:
    # A plan needs no DuckDB.
    from goodflops.spec.workspace import Workspace


@dataclass
class Context:
    """The workspace holds `attempts` and `node_events`. Steps add their warnings and assumptions as they go."""

    workspace: "Workspace"
    cluster: Cluster
    clock: Clock
    sources: list[JobSource]
    has_node_events: bool
    # The clusters whose jobs ran in each pool, and the pools whose GPUs the scheduler does not record.
    pool_clusters: dict[str, set[str]] = field(default_factory=dict)
    unrecorded_pools: frozenset[str] = frozenset()
    warnings: list[Message] = field(default_factory=list)
    assumptions: list[Message] = field(default_factory=list)

    @property
    def has_outcomes(self) -> bool:
        return any(source.has_outcomes for source in self.sources)

    @property
    def has_waits(self) -> bool:
        return any(source.has_waits for source in self.sources)

    def warn(self, code: str, **values: object) -> None:
        self.warnings.append(Message(code, **values))

    def assume(self, code: str, **values: object) -> None:
        self.assumptions.append(Message(code, **values))
