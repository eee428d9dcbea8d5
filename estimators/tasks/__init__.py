"""What a network is asked to predict, and how that is scored."""
