"""Summaries by one of fairseq's own models. Only the search differs from the pointer decoder's."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.checkpoints.metadata import Article
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.summarize.pointer import Pointer
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.sentences import is_ended, split_prose

if TYPE_CHECKING:
    from fairseq_cbsum.plugin.stock.trained import StockModel

# Each hypothesis keeps every layer's keys and values for its whole article.
_SOURCE_WORDS_AT_ONCE = 50_000


class StockWriter(Pointer):
    """A stock model's search with a user's options."""

    @property
    def _stock(self) -> "StockModel":
        return cast("StockModel", self._model)

    def coverage(self, articles: Sequence[Article]) -> list[NDArray[np.float32]]:
        """1 for each word of an article that the best summary has with one of its neighbours."""
        found = [np.zeros(len(article.words), np.float32) for article in articles]
        for batch, settings in self._batches(articles):
            summaries = self._search([articles[index] for index in batch], settings)
            for index, summary in zip(batch, summaries, strict=True):
                pairs = set(pairwise(summary))
                for place, pair in enumerate(pairwise(articles[index].words)):
                    if pair in pairs:
                        found[index][place : place + 2] = 1
        return found

    def _largest_batch(self) -> int:
        room, options = self._stock.room, self._options
        limits = {"max_source_positions": room.source, "min_len": room.target}
        for name, most in limits.items():
            if (getattr(options, name) or 0) > most:
                raise CbsumError(f"{name} can be at most {most:,}, as this model has no more")
        return max(1, _SOURCE_WORDS_AT_ONCE // (self.limit * self._settings.beam))

    def _search(self, articles: Sequence[Article], settings: SearchSettings) -> list[list[str]]:
        names = ("beam", "min_len", "max_len_b", "no_repeat_ngram_size")
        flags = {name: getattr(settings, name) for name in names} | {"unkpen": math.inf}
        return self._stock.search([article.words for article in articles], self.limit, flags)

    def _sentences(
        self, detokenizer: Detokenizer, words: list[str], written: list[str]
    ) -> tuple[list[str], bool]:
        if not self._stock.is_raw:
            return super()._sentences(detokenizer, words, written)
        text = " ".join(words)
        is_cut_off = self._stock.count(written) >= self._settings.max_len_b and not is_ended(text)
        sentences = [x.strip() for x in split_prose(text, self._description.text.lang) if x.strip()]
        return sentences[:-1] if is_cut_off and sentences[1:] else sentences, is_cut_off
