"""Models of the functions that are written in C: a module for each type or library."""
