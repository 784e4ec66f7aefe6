"""Users' files and text: reading, writing, words and sentences. No torch, no fairseq."""
