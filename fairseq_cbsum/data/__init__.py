"""Data folders, in the layout of ``fairseq-preprocess``. No torch, no fairseq."""
