"""Plumbing that has nothing to do with guards: files, text, forks, signals and settings."""
