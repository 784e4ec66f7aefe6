"""From raw articles to summaries, by the pointer decoder or of whole sentences."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.choice import choose
from fairseq_cbsum.inference.document import Document, read_document
from fairseq_cbsum.inference.extraction import Scores, extract, selector_scores
from fairseq_cbsum.inference.loading import AnyModel
from fairseq_cbsum.inference.merit import merits_of
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.inference.pointer import Pointer
from fairseq_cbsum.inference.stock import StockWriter
from fairseq_cbsum.inference.summary import Summary
from fairseq_cbsum.model.description import MAX_SENTENCES
from fairseq_cbsum.model.text import Article, Splitter
from fairseq_cbsum.model.trained import TrainedModel

__all__ = ["Engine", "Summary"]

# Articles are sorted by length within this many batches, or this many characters.
_BATCHES_AHEAD, _CHARACTERS_AHEAD = 8, 2_000_000


class Engine:
    """The work behind ``Summarizer`` and ``cbsum summarize``. It never changes once it is made."""

    def __init__(self, model: AnyModel) -> None:
        # A stock model has all that is asked of one without a selector, but for the search.
        self._model, self.description = cast(TrainedModel, model), model.description
        self._writer = Pointer if isinstance(model, TrainedModel) else StockWriter

    def takes_whole_sentences(self, options: Options) -> bool:
        """Unless ``options`` name a mode, any of the search's asks for the pointer decoder."""
        if options.whole_sentences is None:
            is_searching = options.of_the_search() or options.max_source_positions
            return self.description.whole_sentences and not is_searching
        return options.whole_sentences

    def run(self, texts: Iterable[str], options: Options) -> Iterator[Summary]:
        """The summaries in the order of ``texts``, which are read a few batches ahead."""
        options.check()
        summarize = self._mode(options, self._model.splitter())
        for some in _groups(texts, _BATCHES_AHEAD * options.batch_size):
            yield from summarize(some)

    def _mode(self, options: Options, splitter: Splitter) -> Callable[[list[str]], list[Summary]]:
        model, selector = self._model, getattr(self._model.network, "selector", None)
        is_whole, of_the_search = self.takes_whole_sentences(options), options.of_the_search()
        if selector is None and (options.guided or options.copy_threshold):
            name = "guided" if options.guided else "copy_threshold"
            raise CbsumError(f"{name} needs a model with a selector, and this has none")
        if selector and is_whole and of_the_search:
            raise CbsumError(
                f"{of_the_search[0]} is for the pointer decoder, which has no part in choosing "
                "whole sentences; their length is set by num_sentences and max_words"
            )

        def scored(texts: list[str], limit: int | None) -> Iterable[tuple[Document, Scores]]:
            documents = [read_document(text, splitter, limit) for text in texts]
            if selector is None:
                return zip(documents, _pointer_scores(pointer, documents), strict=True)
            scores = selector_scores(model, selector, documents, options.batch_size)
            return zip(documents, scores, strict=True)

        if not (selector and is_whole):
            pointer = self._writer(model, options)
        if is_whole:
            limit = options.max_source_positions if selector else pointer.limit
            return lambda texts: [extract(model, *x, options) for x in scored(texts, limit)]

        def written(texts: list[str]) -> list[Summary]:
            if options.guided:
                texts = [_best_part(model, *x, pointer.limit) for x in scored(texts, None)]
            return pointer.summaries([splitter.article(text, pointer.limit) for text in texts])

        return written


def _groups(texts: Iterable[str], most: int) -> Iterator[list[str]]:
    group, size = [], 0
    for text in texts:
        group.append(text)
        size += len(text)
        if len(group) == most or size > _CHARACTERS_AHEAD:
            yield group
            group, size = [], 0
    if group:
        yield group


def _best_part(model: TrainedModel, document: Document, scores: Scores, limit: int) -> str:
    """The best sentences that have ``limit`` words between them, in the document's order."""
    sentences = document.sentences
    sizes = [min(len(sentence.words), limit) for sentence in sentences]
    merits = merits_of(model, sentences, scores.sentences)
    chosen = sorted(choose(sentences, merits, min(limit, MAX_SENTENCES), sizes, limit))
    return "\n".join(sentences[index].text for index in chosen)


def _pointer_scores(pointer: Pointer, documents: Sequence[Document]) -> list[Scores]:
    """A sentence's score is the mean attention that the pointer's own summary gives its words."""
    words = [[*itertools.chain(*(x.words for x in each.sentences))] for each in documents]
    articles = [Article([], x[: pointer.limit], len(x) > pointer.limit) for x in words]
    found = []
    for document, coverage in zip(documents, pointer.coverage(articles), strict=True):
        ends = itertools.accumulate((len(x.words) for x in document.sentences), initial=0)
        means = np.array([coverage[a:b].sum() / (b - a) for a, b in itertools.pairwise(ends)])
        means = means.astype(np.float64).clip(0.001, 0.999)
        found.append(Scores(np.log(means / (1 - means))))
    return found
