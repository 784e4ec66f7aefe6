"""Closed-book training for fairseq's own Transformer, BART and LSTM models."""
