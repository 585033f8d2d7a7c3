"""`goodflops bill`: what each tenant owes, and what the owner earned."""
