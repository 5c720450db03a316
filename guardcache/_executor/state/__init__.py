"""What one path through a function knows: its variables, stores, guards and statements."""
