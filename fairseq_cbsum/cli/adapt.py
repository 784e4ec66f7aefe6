from fairseq_cbsum.cli.analysis import add_adapt, run_adapt  # noqa: F401  FORMER
