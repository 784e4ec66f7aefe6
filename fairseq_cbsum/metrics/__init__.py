"""ROUGE, METEOR, BERTScore and significance tests. Importing this loads no torch or fairseq."""

# read_corpus (corpus.py) reads the texts, each Metric (metric.py, which tells how to add one) gives
# statistics for each example, and evaluate makes a Comparison of them.

from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import Seeds
from fairseq_cbsum.metrics.evaluation import SystemScores, compare, score
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores, Score
from fairseq_cbsum.metrics.settings import Settings

__all__ = [
    "Comparison",
    "Rouge",
    "RougeScores",
    "Score",
    "Seeds",
    "Settings",
    "SystemScores",
    "compare",
    "score",
]
