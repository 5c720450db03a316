"""Backends: SIR in, callable out."""
