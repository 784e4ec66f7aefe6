"""Summaries that the pointer decoder writes: batches, the search, and readable sentences."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Article
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.nn import Encoded, Targets
from fairseq_cbsum.nn.search import SearchSettings, Splicing, beam_search, largest_batch, score
from fairseq_cbsum.nn.targets import SentenceEnds
from fairseq_cbsum.summarize.options import Options
from fairseq_cbsum.summarize.summary import CUT_MARK, Summary
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, PAD, UNK
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.prose import word_ends
from fairseq_cbsum.text.sentences import FULL_STOP, FULL_STOPS

# Each scores the whole vocabulary at every word, so a batch of so many takes several minutes.
MAX_HYPOTHESES = 32_000
_BEAM = 4
# The search has to write this much for each sentence after the first that a user asks for.
_WORDS_A_SENTENCE = 35
# The most frequent words are taken not to be names.
_COMMON_SHARE, _MOST_COMMON = 0.1, 1_000
_UNSPACED_LANGUAGES = ("zh", "ja", "yue", "th", "lo", "km", "my")
# A sentence may start after the quote that closes another, or after a dateline: "(CNN) --".
_OTHER_BREAKS = ("''", "-rrb-", "-RRB-", "--", "&quot;", *"?!)\"'”’»—")


class Pointer:
    """A model's search with a user's options."""

    def __init__(self, model: TrainedModel, options: Options) -> None:
        self._model, self._options, self._ids = model, options, model.vocabulary.ids
        self._description = model.description
        self._settings = self._search_settings()
        self.limit = options.max_source_positions or model.description.config.max_source_positions
        self.batch_size = min(options.batch_size, self._largest_batch())

    def summaries(self, articles: Sequence[Article]) -> list[Summary]:
        found, words = dict[int, list[str]](), self._description.vocabulary.words
        common = frozenset(words[: min(_MOST_COMMON, max(50, int(_COMMON_SHARE * len(words))))])
        for batch, settings in self._batches(articles):
            written = self._search([articles[i] for i in batch], settings)
            found.update(zip(batch, written, strict=True))
        return [self._write(x, found.get(i, []), common) for i, x in enumerate(articles)]

    @torch.no_grad()
    def coverage(self, articles: Sequence[Article]) -> list[NDArray[np.float32]]:
        """The attention, up to 1, that each word of an article gets from the best summary."""
        found, decoders = {}, [self._model.network.decoder]
        for batch, settings in self._batches(articles):
            encoded = [self._encode([articles[i] for i in batch])[0]]
            best = [x.words for x, *_ in beam_search(decoders, encoded, settings)]
            words = torch.nn.utils.rnn.pad_sequence(best, True, PAD).to(encoded[0].words.device)
            scored = score(decoders, encoded, Targets.of(words), 0)
            attention = [x.attention for x in scored if x.attention is not None]
            for index, each in zip(batch, attention, strict=True):
                found[index] = each.sum(dim=0).clamp(max=1).numpy()
        return [found.get(index, np.zeros(0, np.float32)) for index in range(len(articles))]

    def _largest_batch(self) -> int:
        return largest_batch(self._model.network.decoder, self._settings, self.limit)

    def _batches(self, articles: Sequence[Article]) -> list[tuple[list[int], SearchSettings]]:
        """The articles that have words, sorted by length."""
        lengths, batches = [len(article.words) for article in articles], []
        order = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lengths.__getitem__)
        hypotheses = self._settings.beam * min(len(order), self._options.batch_size)
        advice = "lower --beam or --batch-size"
        check_limit("a batch", hypotheses, MAX_HYPOTHESES, "hypotheses", advice)
        # A short article cannot fill the training data's usual length without inventing.
        halves = [max(1, n // 2) if self._options.min_len is None else math.inf for n in lengths]
        shortest = [int(min(self._settings.min_len, half)) for half in halves]
        for least, alike in itertools.groupby(order, shortest.__getitem__):
            while batch := list(itertools.islice(alike, self.batch_size)):
                batches.append((batch, replace(self._settings, min_len=least)))
        return batches

    def _search_settings(self) -> SearchSettings:
        options, usual, text = self._options, self._description.lengths, self._description.text
        min_len, max_len = options.min_len, options.max_len
        least = max(usual.least, _WORDS_A_SENTENCE * ((options.num_sentences or 1) - 1))
        least = min(least, options.max_words or least)
        if max_len is None:
            max_len = usual.most if min_len is None else max(usual.most, min_len + 20)
            max_len += max(0, least - usual.least)
        if min_len is None:
            min_len = min(least, max(1, max_len // 2)) if options.max_len else least
        ngram = options.no_repeat_ngram_size
        if ngram is None:
            ngram = 6 if text.bpe_codes or text.lang in _UNSPACED_LANGUAGES else 3
        return SearchSettings(
            beam=options.beam or _BEAM,
            min_len=min_len,
            max_len_b=max_len,
            unk_penalty=math.inf,
            no_repeat_ngram_size=ngram,
            splicing=self._splicing(options.splice_penalty),
            exact=options.exact_search,
        )

    def _splicing(self, penalty: int | None) -> Splicing | None:
        if penalty is None:
            penalty = self._description.splice_penalty
        if not penalty:
            return None
        if self._description.config.no_pointer:
            raise CbsumError("a splice penalty needs a model that copies, and this has no pointer")
        stops, breaks = (
            tuple(self._ids[word] for word in words if word in self._ids)
            for words in (FULL_STOPS, _OTHER_BREAKS)
        )
        return Splicing(float(penalty), stops, breaks)

    @torch.no_grad()
    def _search(self, articles: Sequence[Article], settings: SearchSettings) -> list[list[str]]:
        encoded, dictionary = self._encode(articles)
        found = beam_search([self._model.network.decoder], [encoded], settings)
        return [[dictionary[i] for i in best.words[:-1].tolist()] for best, *_ in found]

    def _encode(self, articles: Sequence[Article]) -> tuple[Encoded, list[str]]:
        ids, dictionary = self._model.batch(map(self._source, articles))
        encoded: Encoded = self._model.network.encoder(ids, None, dictionary)
        return encoded._replace(words=self._copyable(ids, dictionary)), dictionary

    def _copyable(self, ids: Tensor, dictionary: Sequence[str]) -> Tensor:
        """``ids``, with PAD for each word whose score is below the threshold."""
        network, threshold = self._model.network, self._options.copy_threshold
        if not threshold or network.selector is None:
            return ids
        numbers = [*map(SentenceEnds.of(self._ids).number, ids.cpu().numpy())]
        sentence = torch.from_numpy(np.stack(numbers)).to(ids.device).masked_fill(ids == PAD, 0)
        scores = network.selector.score(network.encoder, ids, sentence, dictionary).words
        return ids.masked_fill(100 * scores.sigmoid() < threshold, PAD)

    def _source(self, article: Article) -> list[str]:
        """Without a full stop at its end, an article's last sentence has no end but a splice."""
        last = article.words[-1]
        is_ended = article.is_truncated or (last in FULL_STOPS and last in self._ids)
        if self._settings.splicing and FULL_STOP in self._ids and not is_ended:
            return [*article.words, FULL_STOP]
        return article.words

    def _write(self, article: Article, written: list[str], common: frozenset[str]) -> Summary:
        words = self._model.subwords.join(written)
        # Some corpora have "<unk>" as a word of their text, which a model then learns.
        if all(token.word != CONTROL_SYMBOLS[UNK] for token in article.tokens):
            words = [word for word in words if word != CONTROL_SYMBOLS[UNK]]
        detokenizer = Detokenizer(self._description.text, article.tokens, common)
        every, is_cut_off = self._sentences(detokenizer, words, written)
        count = self._options.num_sentences
        sentences = _within(every[:count], self._options.max_words)
        is_cut_short = sentences != every[:count] or (
            is_cut_off and (len(every) == 1 or len(every) < (count or math.inf))
        )
        unknown = sum(word not in self._ids for word in article.words)
        text, read = detokenizer.join(sentences), len(article.words)
        if sentences[:1] != every[:1]:
            text += CUT_MARK
        return Summary(text, sentences, article.is_truncated, read, unknown, is_cut_short)

    def _sentences(
        self, detokenizer: Detokenizer, words: list[str], written: list[str]
    ) -> tuple[list[str], bool]:
        """The readable sentences of ``words``, and whether the search's limit cut off the last."""
        is_cut_off = len(written) == self._settings.max_len_b and FULL_STOPS.isdisjoint(words[-1:])
        return detokenizer.sentences(words, is_cut_off) if words else [], is_cut_off


def _within(sentences: list[str], max_words: int | None) -> list[str]:
    """The first sentences that have ``max_words`` between them, or else the start of the first."""
    if not (max_words and sentences):
        return sentences
    ends = [*map(word_ends, sentences)]
    fitting = sum(total <= max_words for total in itertools.accumulate(map(len, ends)))
    return sentences[:fitting] or [sentences[0][: ends[0][max_words - 1]]]
