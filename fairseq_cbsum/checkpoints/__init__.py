"""Trained models: their metadata, and loading and exporting them. Ours need no fairseq."""
