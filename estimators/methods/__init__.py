"""Ways to train: each turns a batch into one or more updates."""
