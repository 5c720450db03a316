"""Reading Python's objects and bytecode without running any of the user's code.

bytecode        the reader and writer of bytecode, with every difference between versions
reads           the globals, cells and attributes that a code object reads
per_code        nested code objects, and a memo for each code object
lookup          attributes along the MRO, instance dicts, slots and cells
kinds           labels, plain data, and values that stand for code
packages        the package that defines something, and whether it is installed
sourced         a value with the expression that fetches it
assumptions     the chain of guards that `jit` or `specialize` collects
"""
