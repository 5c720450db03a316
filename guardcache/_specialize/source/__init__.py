"""Reading the source of a function, for the compilers that read it in place of the bytecode."""
