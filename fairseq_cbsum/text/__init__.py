"""Words, sentences and subwords. It reads no files, and needs neither torch nor fairseq."""
