"""Training in stages, each a run of the stock ``fairseq-train``."""
