"""FORMER."""

from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN as SUSPICIOUS_UNKNOWN
