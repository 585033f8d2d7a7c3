"""`goodflops serve`: the Documents as linked pages, their JSON, and metrics. It only reads."""
