"""``cbsum experiment``: from a plan to trained systems, their results and their tables."""
