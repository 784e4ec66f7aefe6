"""Moved to ``sentences``."""

from fairseq_cbsum.text.sentences import Paragraph, is_wrapped, joined, main_text, plain_paragraphs

__all__ = ["Paragraph", "is_wrapped", "joined", "main_text", "plain_paragraphs"]
