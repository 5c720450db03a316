"""The guard tree from the inside: how entries are kept, found and skipped."""
