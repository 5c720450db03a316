"""What guardcache knows of Paddle."""
