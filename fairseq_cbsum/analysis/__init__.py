"""What ``cbsum analyze``, ``human-eval`` and ``report`` are made of. Nothing here is public."""
