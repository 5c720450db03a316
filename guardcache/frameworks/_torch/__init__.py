"""What guardcache knows of torch."""
