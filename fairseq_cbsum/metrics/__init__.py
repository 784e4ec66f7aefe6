"""ROUGE, METEOR and significance tests. Importing this loads neither torch nor fairseq."""

from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import Seeds
from fairseq_cbsum.metrics.evaluation import SystemScores, compare, evaluate, score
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
    "evaluate",
    "score",
]
