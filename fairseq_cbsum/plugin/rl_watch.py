"""Notices reinforcement learning that has gone wrong."""

import logging
from collections import Counter
from collections.abc import Mapping

from fairseq_cbsum.errors import CbsumError

logger = logging.getLogger(__name__)

WINDOW = 20
_SHORTEST_SHARE = 0.25
_MOST_REPETITION = 0.5


class CollapseWatch:
    """Looks at the sums of every ``WINDOW`` updates."""

    def __init__(self, reward_name: str) -> None:
        self._reward_name = reward_name
        self._sums: Counter[str] = Counter()
        self._updates = 0
        self._collapsed = False

    def observe(self, sums: Mapping[str, float]) -> None:
        self._sums.update(sums)
        self._updates += 1
        if self._updates % WINDOW:
            return
        window, self._sums = self._sums, Counter()
        if not window["rewarded"]:
            raise CbsumError(
                f"every reward ({self._reward_name}) has been 0 for {WINDOW} updates, so there is "
                "nothing to learn from; check --rl-reward, and start from a trained model with "
                "--finetune-from-model"
            )
        length, wanted, repetition = (
            window[name] / window["nsentences"]
            for name in ("greedy_length", "reference_length", "greedy_repetition")
        )
        collapsed = length < _SHORTEST_SHARE * wanted or repetition > _MOST_REPETITION
        if collapsed and not self._collapsed:
            logger.warning(
                f"the output has collapsed: greedy summaries have {length:.0f} words (references "
                f"{wanted:.0f}), and {repetition:.0%} of their trigrams are repeats; "
                "lower --lr or --rl-lambda"
            )
        self._collapsed = collapsed
