"""From flags and gin files to finished runs."""
