"""How a site's exporters name their metrics and labels."""

from goodflops.spec.fields import Section


class Telemetry(Section):
    pass
