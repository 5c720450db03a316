"""Guards on the tensors of any framework that has an adapter."""
