"""The reference: plain torch, in float64, with poisoned memory, or on fake tensors."""
