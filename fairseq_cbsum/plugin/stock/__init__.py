"""fairseq's own Transformer, BART and LSTM models: their criteria, task, search and files."""
