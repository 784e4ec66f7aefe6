from fairseq_cbsum.analysis.report import read_log as read_log  # FORMER
