"""What caches have done, and why."""
