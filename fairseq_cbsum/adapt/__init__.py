"""``cbsum adapt``: from a few hundred pairs to a model. It needs torch, but not fairseq."""
