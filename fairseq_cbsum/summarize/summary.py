"""Moved to ``fairseq_cbsum.summarize``."""

from fairseq_cbsum.summarize import Summary as Summary
