"""Trained models in use. An exported model needs torch, but only a checkpoint needs fairseq."""
