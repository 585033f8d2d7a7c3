"""What one drill found."""

from dataclasses import dataclass, field

from goodflops.spec.evidence import Condition
from goodflops.spec.messages import Message


@dataclass
class Outcome:
    name: str
    # By the last part of their names. A drill that breaks keeps what it had measured.
    metrics: dict[str, float] = field(default_factory=dict)
    conditions: dict[str, Condition] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    problems: list[Message] = field(default_factory=list)
    job_ids: list[str] = field(default_factory=list)
    # Of its jobs, by the ledger.
    gpu_hours: float | None = None
    cost: float | None = None

    def expect(self, name: str, holds: bool) -> None:
        self.metrics[name] = int(holds)
        self.problems += [Message(f"drill_failed_{name}")] * (not holds)
