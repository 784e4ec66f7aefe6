"""ROUGE, METEOR and significance tests. No torch, no fairseq."""
