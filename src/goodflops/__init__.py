"""Where every GPU-hour and every 100 of money goes.

The names in `__all__` are the public interface; every module is internal. They load on first use, which keeps the
command line quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goodflops.acceptance.accept import accept
    from goodflops.acceptance.evidence import Evidence, evidence
    from goodflops.acceptance.result import Acceptance
    from goodflops.billing.bill import bill
    from goodflops.billing.result import Billing
    from goodflops.diagnosis.diagnose import diagnose
    from goodflops.diagnosis.result import Diagnosis
    from goodflops.drilling.drill import Drilled, drill
    from goodflops.estimate.fabric import FabricPlan, estimate_fabric
    from goodflops.estimate.inference import InferenceEstimate, estimate_infer
    from goodflops.estimate.training import TrainingEstimate, estimate_train
    from goodflops.example.demo import demo
    from goodflops.guarding.decision import Guarded
    from goodflops.guarding.guard import guard
    from goodflops.ledger.ingest import Ingested, ingest
    from goodflops.ledger.report import Report, report
    from goodflops.ledger.starter import Starter, init
    from goodflops.placing.place import place
    from goodflops.placing.result import Placing
    from goodflops.planning.compare import Comparison
    from goodflops.planning.planner import plan
    from goodflops.planning.result import Plan
    from goodflops.server.serve import Server, serve
    from goodflops.simulation.result import Simulation
    from goodflops.simulation.simulate import simulate
    from goodflops.spec.errors import GoodflopsError

__all__ = [
    "Acceptance",
    "Billing",
    "Comparison",
    "Diagnosis",
    "Drilled",
    "Evidence",
    "FabricPlan",
    "GoodflopsError",
    "Guarded",
    "InferenceEstimate",
    "Ingested",
    "Placing",
    "Plan",
    "Report",
    "Server",
    "Simulation",
    "Starter",
    "TrainingEstimate",
    "accept",
    "bill",
    "demo",
    "diagnose",
    "drill",
    "estimate_fabric",
    "estimate_infer",
    "estimate_train",
    "evidence",
    "guard",
    "ingest",
    "init",
    "place",
    "plan",
    "report",
    "serve",
    "simulate",
]

_HOMES = {
    "GoodflopsError": "spec.errors",
    "Acceptance": "acceptance.result",
    "accept": "acceptance.accept",
    "Evidence": "acceptance.evidence",
    "evidence": "acceptance.evidence",
    "Drilled": "drilling.drill",
    "drill": "drilling.drill",
    "Billing": "billing.result",
    "bill": "billing.bill",
    "Diagnosis": "diagnosis.result",
    "diagnose": "diagnosis.diagnose",
    "Guarded": "guarding.decision",
    "guard": "guarding.guard",
    "FabricPlan": "estimate.fabric",
    "estimate_fabric": "estimate.fabric",
    "InferenceEstimate": "estimate.inference",
    "estimate_infer": "estimate.inference",
    "TrainingEstimate": "estimate.training",
    "estimate_train": "estimate.training",
    "Comparison": "planning.compare",
    "Plan": "planning.result",
    "plan": "planning.planner",
    "Ingested": "ledger.ingest",
    "ingest": "ledger.ingest",
    "Report": "ledger.report",
    "Simulation": "simulation.result",
    "simulate": "simulation.simulate",
    "Placing": "placing.result",
    "place": "placing.place",
    "Starter": "ledger.starter",
    "Server": "server.serve",
    "serve": "server.serve",
    "demo": "example.demo",
    "init": "ledger.starter",
    "report": "ledger.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
