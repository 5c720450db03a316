"""Runs a graph written in NumPy on a tensor framework.

NumPy keeps the memory and the framework does the arithmetic. Statements that only compute are
gathered into kernels, which read arrays and return new ones. Every store, and every view that
outlives its kernel, is left to NumPy, so aliasing, overlap and read-only arrays need no care here.
Only `fusion` goes further: it functionalizes the stores, and checks the inputs of each call.
"""
