"""The shipped gin files, found by bare name."""
