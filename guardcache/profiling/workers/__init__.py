"""`profile(workers=True)`: a `team` in the parent and a `member` in each worker."""
