"""Faster ways to compute what ``nn`` states. Each gives the plain equations' result."""
