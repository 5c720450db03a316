"""What a cache remembers of its misses, and how it reports to running profiles."""
