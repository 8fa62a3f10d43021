"""Two ranks: DDP, FSDP2 and tensor parallelism."""
