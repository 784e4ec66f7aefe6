from fairseq_cbsum.analysis.tagger import read_squad as read_squad  # FORMER
