"""From raw articles through batches and the search to readable sentences."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.inference.trained import Trained
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.decoding import SearchSettings
from fairseq_cbsum.nn.splices import Splicing
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, PAD, UNK
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.sentences import FULL_STOP, FULL_STOPS
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import Token, Tokenizer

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
    is_cut: bool
    read: int
    unknown: int


class _Article(NamedTuple):
    tokens: list[Token]
    ids: list[int]
    new_words: list[str]  # those outside the vocabulary, in the order of their ids
    is_cut: bool


class Engine:
    """The work behind ``Summarizer`` and ``cbsum summarize``. It never changes once it is made."""

    def __init__(self, path: str | os.PathLike[str], device: str | torch.device | None) -> None:
        self._device = _choose_device(device)
        model, self.description, _ = Trained.load(path)
        self._model = model.to(self._device)
        words = self.description.vocabulary.words
        self._symbols = [*CONTROL_SYMBOLS, *words]
        self._ids = {word: index for index, word in enumerate(words, len(CONTROL_SYMBOLS))}
        self._common = frozenset(
            words[: min(_MOST_COMMON, max(50, int(_COMMON_SHARE * len(words))))]
        )
        self._subwords = Subwords(self.description.text.bpe_codes)

    def run(self, texts: Iterable[str], options: Options) -> Iterator[Summary]:
        """The summaries in the order of ``texts``, which are read a few batches ahead."""
        settings = self._search_settings(options)
        limit = options.max_source_positions or self.description.shape.max_source_positions
        tokenizer = Tokenizer(self.description.text)
        articles = (self._read(text, tokenizer, limit) for text in texts)
        while some := list(itertools.islice(articles, _BATCHES_AHEAD * options.batch_size)):
            found: dict[int, list[int]] = {}
            order = sorted((i for i, x in enumerate(some) if x.ids), key=lambda i: len(some[i].ids))
            # A short article cannot fill the training data's usual length without inventing.
            halves = [
                max(1, len(x.ids) // 2) if options.min_len is None else math.inf for x in some
            ]
            shortest = [int(min(settings.min_len, half)) for half in halves]
            for least, alike in itertools.groupby(order, shortest.__getitem__):
                while batch := list(itertools.islice(alike, options.batch_size)):
                    ids = self._search([some[i] for i in batch], replace(settings, min_len=least))
                    found.update(zip(batch, ids, strict=True))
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
        if self.description.shape.no_pointer:
            raise CbsumError("a splice penalty needs a model that copies, and this has no pointer")
        stops, breaks = (
            tuple(self._ids[word] for word in words if word in self._ids)
            for words in (FULL_STOPS, _OTHER_BREAKS)
        )
        return Splicing(float(penalty), stops, breaks)

    def _read(self, text: str, tokenizer: Tokenizer, limit: int) -> _Article:
        tokens: list[Token] = []
        pieces: list[str] = []
        for token in tokenizer.tokens(text):
            tokens.append(token)
            pieces += self._subwords.split(token.word)
            if len(pieces) > limit:
                break
        # New words get ids for this article alone, so that nothing grows and nothing is mixed up.
        new: dict[str, int] = {}
        ids = [
            self._ids.get(piece) or new.setdefault(piece, len(self._symbols) + len(new))
            for piece in pieces[:limit]
        ]
        return _Article(tokens, ids, list(new), len(pieces) > limit)

    def _search(self, articles: Sequence[_Article], settings: SearchSettings) -> list[list[int]]:
        rows = [torch.tensor(self._source(article, settings.splicing)) for article in articles]
        source = pad_sequence(rows, batch_first=True, padding_value=PAD).to(self._device)
        found = search.beam_search([self._model], search.encode([self._model], source), settings)
        return [hypotheses[0].words[:-1].tolist() for hypotheses in found]

    def _source(self, article: _Article, splicing: Splicing | None) -> list[int]:
        """Without a full stop at its end, an article's last sentence has no end but a splice."""
        stop = self._ids.get(FULL_STOP)
        if splicing and stop and not article.is_cut and article.ids[-1] not in splicing.full_stops:
            return [*article.ids, stop]
        return article.ids

    def _write(self, article: _Article, ids: list[int], max_len: int) -> Summary:
        size = len(self._symbols)
        words = self._subwords.join(
            self._symbols[index] if index < size else article.new_words[index - size]
            for index in ids
        )
        # Some corpora have "<unk>" as a word of their text, which a model then learns.
        if all(token.word != CONTROL_SYMBOLS[UNK] for token in article.tokens):
            words = [word for word in words if word != CONTROL_SYMBOLS[UNK]]
        detokenizer = Detokenizer(self.description.text, article.tokens, self._common)
        is_cut_off = len(ids) == max_len and FULL_STOPS.isdisjoint(words[-1:])
        sentences = detokenizer.sentences(words, is_cut_off) if words else []
        unknown = sum(index >= size for index in article.ids)
        return Summary(
            detokenizer.join(sentences), sentences, article.is_cut, len(article.ids), unknown
        )


def _choose_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1).to(name).cpu().to(name).device
    # torch reports a missing back end in each of these ways.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise CbsumError(f"cannot use the device {name}: {cause}") from None
