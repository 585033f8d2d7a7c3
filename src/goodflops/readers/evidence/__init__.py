"""The raw output of test tools, a module for each kind."""
