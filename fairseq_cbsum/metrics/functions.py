"""Former home of these names."""

from fairseq_cbsum.metrics.metric import MAX_VALUE, NAME, UserFunction
from fairseq_cbsum.metrics.rouge import RewardFormula

__all__ = ["MAX_VALUE", "NAME", "RewardFormula", "UserFunction"]
