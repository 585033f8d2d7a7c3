"""What every step of building one statement needs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from goodflops.model.fleet import Capacity
from goodflops.spec.cluster import Cluster
from goodflops.spec.messages import Message
from goodflops.spec.observations import Coverage
from goodflops.spec.records import JobSource
from goodflops.statement.result import Clock

if TYPE_CHECKING:
    # A plan needs no DuckDB.
    from goodflops.spec.workspace import Workspace


@dataclass(frozen=True)
class LedgerFacts:
    """A ledger knows what it covers, where an export leaves that to be worked out."""

    coverage: list[Coverage]
    # GPUs that no Slurm cluster registered.
    capacities: list[Capacity]


@dataclass
class Context:
    """The workspace holds `attempts` and `node_events`. Steps add their warnings and assumptions as they go."""

    workspace: "Workspace"
    cluster: Cluster
    clock: Clock
    sources: list[JobSource]
    has_node_events: bool
    ledger: LedgerFacts | None = None
    # The user says that the records cover the whole window.
    is_vouched_for: bool = False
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
