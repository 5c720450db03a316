"""Functionalization: from a graph that writes to arrays to one that makes new ones."""
