"""Summaries that a decoder writes: the settings of its search, batches, and readable sentences."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.checkpoints import Article, Generation, Model, Words
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.config import CONTROL_SYMBOLS, UNK
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.limits import MAX_HYPOTHESES
from fairseq_cbsum.nn.search import SearchSettings, Splicing
from fairseq_cbsum.summarize import CUT_MARK, Options, Summary
from fairseq_cbsum.text.detokenizer import Detokenizer, join_readable
from fairseq_cbsum.text.prose import word_ends
from fairseq_cbsum.text.sentences import FULL_STOP, FULL_STOPS, OTHER_BREAKS, is_ended, split_prose

_BEAM = 4
# The search has to write this much for each sentence after the first that a user asks for.
_WORDS_A_SENTENCE = 35
_UNSPACED_LANGUAGES = ("zh", "ja", "yue", "th", "lo", "km", "my")


class Pointer:
    """A model's search with a user's options. It reads ``limit`` words of an article."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._settings = _search_settings(model, options)
        self.limit = options.max_source_positions or model.metadata.config.max_source_positions
        self._batch_size = min(options.batch_size, model.largest_batch(self._settings, self.limit))
        # The most frequent words are taken not to be names.
        words = model.metadata.vocabulary.words
        self._common = frozenset(words[: min(1_000, max(50, len(words) // 10))])

    def summaries(self, articles: Sequence[Article]) -> list[Summary]:
        written, threshold = [Generation([], False)] * len(articles), self._options.copy_threshold
        for indices, sources, settings in self._batches(articles):
            found = self._model.generate(sources, settings, self.limit, threshold or 0)
            for index, generation in zip(indices, found, strict=True):
                written[index] = generation
        return list(map(self._summary, articles, written))

    def coverage(self, articles: Sequence[Article]) -> list[NDArray[np.float32]]:
        """For each word of each article, from 0 to 1, how much its summary draws on it."""
        found: dict[int, NDArray[np.float32]] = {}
        for indices, sources, settings in self._batches(articles):
            coverages = self._model.coverage(sources, settings, self.limit)
            found.update(zip(indices, coverages, strict=True))
        return [found.get(index, np.zeros(0, np.float32)) for index in range(len(articles))]

    def _batches(
        self, articles: Sequence[Article]
    ) -> Iterator[tuple[list[int], list[Words], SearchSettings]]:
        """The indices and the words of articles of similar length, and how to search them."""
        order = [index for index, article in enumerate(articles) if article.words]
        order.sort(key=lambda index: len(articles[index].words))
        hypotheses = self._settings.beam * min(len(order), self._options.batch_size)
        advice = "lower --beam or --batch-size"
        check_limit("a batch", hypotheses, MAX_HYPOTHESES, "hypotheses", advice)
        for min_len, group in itertools.groupby(order, lambda i: self._min_len(articles[i])):
            alike, settings = list(group), replace(self._settings, min_len=min_len)
            for start in range(0, len(alike), self._batch_size):
                batch = alike[start : start + self._batch_size]
                yield batch, [self._source(articles[index]) for index in batch], settings

    def _min_len(self, article: Article) -> int:
        """A short article cannot fill the training data's usual length without inventing."""
        if self._options.min_len is not None:
            return self._options.min_len
        return min(self._settings.min_len, max(1, len(article.words) // 2))

    def _source(self, article: Article) -> list[str]:
        """Without a full stop at its end, an article's last sentence has no end but a splice."""
        if not self._settings.splicing or article.is_truncated:
            return article.words
        stops = [x for x in FULL_STOPS if not self._model.count_unknown([x])]
        is_open = FULL_STOP in stops and article.words[-1] not in stops
        return [*article.words, FULL_STOP] if is_open else article.words

    def _summary(self, article: Article, written: Generation) -> Summary:
        text_settings, count = self._model.metadata.text, self._options.num_sentences
        every, is_cut_off = self._sentences(article, written)
        sentences = _within(every[:count], self._options.max_words)
        has_lost_one = is_cut_off and (len(every) == 1 or len(every) < (count or math.inf))
        is_first_cut = sentences[:1] != every[:1]
        return Summary(
            text=join_readable(sentences, text_settings.lang) + (CUT_MARK if is_first_cut else ""),
            sentences=sentences,
            is_truncated=article.is_truncated,
            read=len(article.words),
            unknown=self._model.count_unknown(article.words),
            is_cut_short=has_lost_one or sentences != every[:count],
        )

    def _sentences(self, article: Article, written: Generation) -> tuple[list[str], bool]:
        """Readable sentences, and whether the limit cut off the last, which is then left out."""
        words, text_settings = written.words, self._model.metadata.text
        # Some corpora have "<unk>" as a word of their text, which a model then learns.
        if all(token.word != CONTROL_SYMBOLS[UNK] for token in article.tokens):
            words = [word for word in words if word != CONTROL_SYMBOLS[UNK]]
        if self._model.is_raw:
            is_cut_off = written.reached_limit and not is_ended(" ".join(words))
            sentences = list(split_prose(" ".join(words), text_settings.lang))
            return sentences[:-1] if is_cut_off and sentences[1:] else sentences, is_cut_off
        is_cut_off = written.reached_limit and FULL_STOPS.isdisjoint(words[-1:])
        detokenizer = Detokenizer(text_settings, article.tokens, self._common)
        return detokenizer.sentences(words, is_cut_off) if words else [], is_cut_off


def _search_settings(model: Model, options: Options) -> SearchSettings:
    """What the user has not set comes from the training data's summaries."""
    usual, text = model.metadata.lengths, model.metadata.text
    min_len, max_len, ngram_size = options.min_len, options.max_len, options.no_repeat_ngram_size
    least = max(usual.least, _WORDS_A_SENTENCE * ((options.num_sentences or 1) - 1))
    least = min(least, options.max_words or least)
    if max_len is None:
        max_len = usual.most if min_len is None else max(usual.most, min_len + 20)
        max_len += max(0, least - usual.least)
    if min_len is None:
        min_len = min(least, max(1, max_len // 2)) if options.max_len else least
    if ngram_size is None:
        ngram_size = 6 if text.bpe_codes or text.lang in _UNSPACED_LANGUAGES else 3
    return SearchSettings(
        beam=options.beam or _BEAM,
        min_len=min_len,
        max_len_b=max_len,
        unk_penalty=math.inf,
        no_repeat_ngram_size=ngram_size,
        splicing=_splicing(model, options.splice_penalty),
        exact=options.exact_search,
    )


def _splicing(model: Model, penalty: int | None) -> Splicing | None:
    if penalty is None:
        penalty = model.metadata.splice_penalty
    if not penalty:
        return None
    if not isinstance(model, TrainedModel) or model.metadata.config.no_pointer:
        raise CbsumError("a splice penalty needs a model that copies, and this has no pointer")
    ids = model.vocabulary.ids
    stops = tuple(ids[word] for word in FULL_STOPS if word in ids)
    breaks = tuple(ids[word] for word in OTHER_BREAKS if word in ids)
    return Splicing(float(penalty), stops, breaks)


def _within(sentences: list[str], max_words: int | None) -> list[str]:
    """The first sentences that have ``max_words`` between them, or else the start of the first."""
    if not (max_words and sentences):
        return sentences
    ends = [word_ends(sentence) for sentence in sentences]
    fitting = sum(total <= max_words for total in itertools.accumulate(map(len, ends)))
    return sentences[:fitting] or [sentences[0][: ends[0][max_words - 1]]]
