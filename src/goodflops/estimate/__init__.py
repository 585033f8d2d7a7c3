"""The engine that turns a workload into speed, days and money."""
