"""A trained model: its one description, and loading and exporting it. No fairseq is needed."""
