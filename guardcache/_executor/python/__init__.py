"""Python's own rules: instructions, calls, attributes, operators, loops and graph breaks."""
