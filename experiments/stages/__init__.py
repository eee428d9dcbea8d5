"""The steps of a round. Each runs in a process of its own."""
