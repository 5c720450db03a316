"""How decorated functions go to other processes."""
