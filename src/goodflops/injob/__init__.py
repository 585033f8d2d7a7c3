"""In job."""
