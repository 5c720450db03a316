"""What can be read of the objects of libraries and extension modules, whose state is hidden."""
