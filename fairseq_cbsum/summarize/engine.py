"""From raw articles to summaries, by the pointer decoder or of whole sentences."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from fairseq_cbsum.checkpoints.metadata import MAX_SENTENCES, Article, Splitter
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.summarize.choice import Document, choose, merits_of, read_document
from fairseq_cbsum.summarize.extraction import Scores, extract, selector_scores
from fairseq_cbsum.summarize.loading import AnyModel
from fairseq_cbsum.summarize.options import Options
from fairseq_cbsum.summarize.pointer import Pointer
from fairseq_cbsum.summarize.stock import StockWriter
from fairseq_cbsum.summarize.summary import Summary
from fairseq_cbsum.text.paragraphs import UNREADABLE
from fairseq_cbsum.text.prose import Text, as_string, read_sentences

# Articles are sorted by length within this many batches, or this many characters.
_BATCHES_AHEAD, _CHARACTERS_AHEAD = 8, 2_000_000
# In a script without spaces each character is a word for the model, and costs as much time.
_LONGEST_UNSPACED = 300_000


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

    def run(self, texts: Iterable[Text], options: Options) -> Iterator[Summary]:
        """The summaries in the order of ``texts``, which are read a few batches ahead."""
        options.check()
        summarize = self._mode(options, self._model.splitter())
        for some in _groups(texts, _BATCHES_AHEAD * options.batch_size):
            yield from summarize(some)

    def sentence_scores(self, text: str) -> list[tuple[int, int, float]]:
        """The start, the end and the score, from 0 to 1, of each sentence that the model reads."""
        ((document, scores),) = self._scored([text], self._model.splitter(), Options())
        chances = 1 / (1 + np.exp(-scores.sentences))
        return [(*x.span, float(p)) for x, p in zip(document.sentences, chances, strict=True)]

    def _scored(
        self, texts: list[Text], splitter: Splitter, options: Options
    ) -> Iterable[tuple[Document, Scores]]:
        if selector := getattr(self._model.network, "selector", None):
            limit = None if options.guided else options.max_source_positions
            documents = [read_document(text, splitter, limit) for text in texts]
            scores = selector_scores(self._model, selector, documents, options.batch_size)
        else:
            pointer = self._writer(self._model, options)
            documents = [read_document(text, splitter, pointer.limit) for text in texts]
            scores = _pointer_scores(pointer, documents)
        return zip(documents, scores, strict=True)

    def _mode(self, options: Options, splitter: Splitter) -> Callable[[list[Text]], list[Summary]]:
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
        if is_whole:
            return lambda texts: [
                extract(model, *x, options) for x in self._scored(texts, splitter, options)
            ]
        pointer = self._writer(model, options)

        def written(texts: list[Text]) -> list[Summary]:
            if options.guided:
                scored = self._scored(texts, splitter, options)
                sources = [_best_part(model, *x, pointer.limit) for x in scored]
            else:
                sources = [_running_text(text, splitter) for text in texts]
            return pointer.summaries([splitter.article(x, pointer.limit) for x in sources])

        return written


def check_size(place: str, text: str) -> None:
    """Refuse a ``text`` that would take far longer than its size suggests."""
    if len(text) > _LONGEST_UNSPACED:
        longest = max(map(len, text.split(" ")))
        check_limit(place, longest, _LONGEST_UNSPACED, "characters without a space", "divide it")


def _running_text(text: Text, splitter: Splitter) -> str:
    """Plain text as it is, as in training, and of a document the sentences that may be taken."""
    if isinstance(text, str) and UNREADABLE not in text:
        return text
    sentences = read_sentences(text, splitter.settings.lang, splitter.is_tokenized(as_string(text)))
    return "\n".join(x.text for x in sentences if x.is_prose)


def _groups(texts: Iterable[Text], most: int) -> Iterator[list[Text]]:
    group, size = [], 0
    for text in texts:
        group.append(text)
        size += len(as_string(text))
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
