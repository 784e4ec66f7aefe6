"""FORMER."""

from typing import Any

from fairseq_cbsum.io.summaries import Texts as Texts


def pair_up(test_set: Any, systems: Any, notes: Any) -> Any:
    from fairseq_cbsum.metrics import corpus

    return corpus.pair_up(test_set, systems)
