"""Watches running jobs, and takes a bad node out."""
