"""Faster equals of named parts of ``nn``. ``nn/backend.py`` decides when one stands in."""
