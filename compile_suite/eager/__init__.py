"""Plain torch, on real or fake tensors, and the private API for asking about a tensor."""
