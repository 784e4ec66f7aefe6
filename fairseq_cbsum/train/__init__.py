"""Training in stages, each a run of ``fairseq-train``."""
