"""From raw articles through batches and the search to readable sentences."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.model.text import Article
from fairseq_cbsum.model.trained import TrainedModel
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.constraints import SearchSettings
from fairseq_cbsum.nn.splices import Splicing
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, UNK
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.sentences import FULL_STOP, FULL_STOPS

# Articles are sorted by length within this many batches.
_BATCHES_AHEAD = 8
# The most frequent words are taken not to be names.
_COMMON_SHARE, _MOST_COMMON = 0.1, 1_000
_UNSPACED_LANGUAGES = ("zh", "ja", "yue", "th", "lo", "km", "my")
# A sentence may start after the quote that closes another, or after a dateline: "(CNN) --".
_OTHER_BREAKS = ("''", "-rrb-", "-RRB-", "--", "&quot;", *"?!)\"'”’»—")


class Summary(NamedTuple):
    """``read`` words of the article were read, and ``unknown`` of them are not the model's."""

    text: str
    sentences: list[str]
    is_truncated: bool
    read: int
    unknown: int


class Engine:
    """The work behind ``Summarizer`` and ``cbsum summarize``. It never changes once it is made."""

    def __init__(self, model: TrainedModel) -> None:
        self._model, self._ids, self.description = model, model.vocabulary.ids, model.description
        words = self.description.vocabulary.words
        self._common = frozenset(
            words[: min(_MOST_COMMON, max(50, int(_COMMON_SHARE * len(words))))]
        )

    def run(self, texts: Iterable[str], options: Options) -> Iterator[Summary]:
        """The summaries in the order of ``texts``, which are read a few batches ahead."""
        settings, splitter = self._search_settings(options), self._model.splitter()
        limit = options.max_source_positions or self.description.config.max_source_positions
        articles = (splitter.article(text, limit) for text in texts)
        size = min(
            options.batch_size, search.largest_batch(self._model.network.decoder, settings, limit)
        )
        while some := list(itertools.islice(articles, _BATCHES_AHEAD * size)):
            found: dict[int, list[str]] = {}
            lengths = [len(article.words) for article in some]
            order = sorted(filter(lengths.__getitem__, range(len(some))), key=lengths.__getitem__)
            # A short article cannot fill the training data's usual length without inventing.
            halves = [max(1, n // 2) if options.min_len is None else math.inf for n in lengths]
            shortest = [int(min(settings.min_len, half)) for half in halves]
            for least, alike in itertools.groupby(order, shortest.__getitem__):
                while batch := list(itertools.islice(alike, size)):
                    words = self._search([some[i] for i in batch], replace(settings, min_len=least))
                    found.update(zip(batch, words, strict=True))
            for index, article in enumerate(some):
                yield self._write(article, found.get(index, []), settings.max_len_b)

    def _search_settings(self, options: Options) -> SearchSettings:
        options.check()
        usual, text = self.description.lengths, self.description.text
        min_len, max_len = options.min_len, options.max_len
        if max_len is None:
            max_len = usual.most if min_len is None else max(usual.most, min_len + 20)
        if min_len is None:
            min_len = min(usual.least, max(1, max_len // 2)) if options.max_len else usual.least
        ngram = options.no_repeat_ngram_size
        if ngram is None:
            ngram = 6 if text.bpe_codes or text.lang in _UNSPACED_LANGUAGES else 3
        return SearchSettings(
            beam=options.beam,
            min_len=min_len,
            max_len_b=max_len,
            unk_penalty=math.inf,
            no_repeat_ngram_size=ngram,
            splicing=self._splicing(options.splice_penalty),
        )

    def _splicing(self, penalty: int | None) -> Splicing | None:
        if penalty is None:
            penalty = self.description.splice_penalty
        if not penalty:
            return None
        if self.description.config.no_pointer:
            raise CbsumError("a splice penalty needs a model that copies, and this has no pointer")
        stops, breaks = (
            tuple(self._ids[word] for word in words if word in self._ids)
            for words in (FULL_STOPS, _OTHER_BREAKS)
        )
        return Splicing(float(penalty), stops, breaks)

    @torch.no_grad()
    def _search(self, articles: Sequence[Article], settings: SearchSettings) -> list[list[str]]:
        ids, dictionary = self._model.batch(self._source(x, settings.splicing) for x in articles)
        network = self._model.network
        encoded = network.encoder(ids, None, dictionary)
        found = search.beam_search([network.decoder], [encoded], settings)
        return [[dictionary[i] for i in best.words[:-1].tolist()] for best, *_ in found]

    def _source(self, article: Article, splicing: Splicing | None) -> list[str]:
        """Without a full stop at its end, an article's last sentence has no end but a splice."""
        last = article.words[-1]
        is_ended = article.is_truncated or (last in FULL_STOPS and last in self._ids)
        return article.words + [FULL_STOP] * bool(
            splicing and FULL_STOP in self._ids and not is_ended
        )

    def _write(self, article: Article, written: list[str], max_len: int) -> Summary:
        words = self._model.subwords.join(written)
        # Some corpora have "<unk>" as a word of their text, which a model then learns.
        if all(token.word != CONTROL_SYMBOLS[UNK] for token in article.tokens):
            words = [word for word in words if word != CONTROL_SYMBOLS[UNK]]
        detokenizer = Detokenizer(self.description.text, article.tokens, self._common)
        is_cut_off = len(written) == max_len and FULL_STOPS.isdisjoint(words[-1:])
        sentences = detokenizer.sentences(words, is_cut_off) if words else []
        unknown = sum(word not in self._ids for word in article.words)
        text = detokenizer.join(sentences)
        return Summary(text, sentences, article.is_truncated, len(article.words), unknown)
