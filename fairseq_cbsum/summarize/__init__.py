"""Summarizing raw text with a trained model. It needs torch, but not fairseq."""
