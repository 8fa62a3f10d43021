"""Calls recorded from an unchanged script that uses ``torch.compile``, and their replay."""
