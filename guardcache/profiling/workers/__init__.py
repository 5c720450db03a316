"""`profile(workers=True)`: `parent` collects what each `worker` records."""
