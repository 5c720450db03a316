"""Reading Python's objects and bytecode without running any of the user's code."""
