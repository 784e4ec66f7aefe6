"""The control symbols, at the ids that every fairseq dictionary gives them."""

BOS, PAD, EOS, UNK = range(4)
CONTROL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
