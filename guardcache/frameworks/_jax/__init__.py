"""What guardcache knows of JAX."""
