"""Live systems: the only code that starts a process or opens a connection."""
