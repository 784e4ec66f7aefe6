"""Raw text in, readable summaries out: ``summarize_texts``, and ``Summarizer`` around it."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import torch

from fairseq_cbsum.checkpoints import FilePath, Model, Splitter, load
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL
from fairseq_cbsum.cores import prepare_for_forks
from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.pairs import read_article
from fairseq_cbsum.limits import MAX_LINE_CHARACTERS, MAX_UNSPACED_CHARACTERS
from fairseq_cbsum.options import check_options, flag_name
from fairseq_cbsum.summarize import SEARCH_OPTIONS, TRUNCATED, Options, Summary
from fairseq_cbsum.summarize.extraction import best_part, extract, has_selector, score_documents
from fairseq_cbsum.summarize.pointer import Pointer
from fairseq_cbsum.text.prose import Text, as_string, read_sentences
from fairseq_cbsum.text.sentences import UNREADABLE

# Articles are sorted by length within this many batches, or this many characters.
_BATCHES_AHEAD, _CHARACTERS_AHEAD = 8, 2_000_000
# Fewer words say nothing of an article's language.
_ENOUGH_WORDS = 10

Input = str | os.PathLike[str]


class Summarizer:
    """A trained model that summarizes texts and files. Threads and forked workers can share one.

    Args:
        model: A model that is already loaded. ``from_pretrained`` loads one.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        prepare_for_forks()

    @classmethod
    def from_pretrained(
        cls,
        path: FilePath = NEWS_MODEL,
        device: str | torch.device | None = None,
        *,
        user_dir: FilePath | None = None,
    ) -> "Summarizer":
        """Load an exported model, a checkpoint, or the ``--save-dir`` of a finished training.

        A checkpoint may also be that of fairseq's own Transformer, BART or LSTM.

        Args:
            path: By default the small model of English news that comes with the package.
                The ``str`` ``owner/name`` is a model on the hub, unless it is a local path.
            device: Such as ``"cpu"`` or ``"cuda:1"``. By default it is a GPU if there is one.
            user_dir: A folder of Python code to import first, for a model with parts of your own.

        Raises:
            CbsumError: If the model is missing or damaged, or needs code that is not imported.
        """
        return cls(load(path, device, user_dir=user_dir))

    @overload
    def summarize(self, texts: Input, **options: Any) -> str: ...

    @overload
    def summarize(self, texts: Iterable[Input], **options: Any) -> list[str]: ...

    def summarize(self, texts: Input | Iterable[Input], **options: Any) -> str | list[str]:
        """One text's summary, or a list with the summary of each text. An empty text stays empty.

        A ``UserWarning`` says when an article was truncated, or has many unknown words.

        Args:
            texts: Articles as they are typed, or the ``Path`` of each one's file: a text, a web
                page, an e-mail, a PDF or a Word file. A ``str`` is never taken for a file's name.
            **options: The fields of ``Options``, such as ``num_sentences`` and ``max_words``.

        Raises:
            CbsumError: If an option is out of range, or an item is unreadable or too long.
        """
        summaries = [summary.text for summary in self._run(texts, Options(**options))]
        return summaries[0] if isinstance(texts, str | os.PathLike) else summaries

    def summaries(self, texts: Input | Iterable[Input], **options: Any) -> list[Summary]:
        """A record for each text, with the summary's sentences, their spans and their scores.

        Args:
            texts: One article or several, each a ``str`` or the ``Path`` of a file.
            **options: The fields of ``Options``.
        """
        return self._run(texts, Options(**options))

    def _run(self, texts: Input | Iterable[Input], options: Options) -> list[Summary]:
        items = [texts] if isinstance(texts, str | bytes | os.PathLike) else texts
        # A dict or a data frame would give its keys. A column of pandas has a dtype.
        is_table = hasattr(items, "keys") and not hasattr(items, "dtype")
        if is_table or not isinstance(items, Iterable):
            raise CbsumError(f"texts must be a text or a list, not a {type(texts).__name__}")
        articles: dict[int, str] = {}

        def read(index: int, item: object) -> Text:
            if isinstance(item, str):
                check_limit(f"texts[{index}]", len(item), MAX_LINE_CHARACTERS, "characters")
                check_size(f"texts[{index}]", item)
                return item
            if not isinstance(item, os.PathLike):
                kind = type(item).__name__
                raise CbsumError(f"texts[{index}] must be a str or a Path, but is {kind}")
            pair = read_article(Path(item))
            check_size(str(item), pair.article)
            articles[index] = pair.article
            return pair.paragraphs or pair.article

        sources = (read(index, item) for index, item in enumerate(items))
        summaries = list(summarize_texts(self._model, sources, options))
        for message in dict.fromkeys(x for summary in summaries for x in summary.warnings):
            warnings.warn(message, stacklevel=3)
        return [x._replace(article=articles.get(index)) for index, x in enumerate(summaries)]


def summarize_texts(model: Model, texts: Iterable[Text], options: Options) -> Iterator[Summary]:
    """The summaries in the order of ``texts``, which are read a few batches ahead."""
    check(options)
    _check_mode(model, options)
    splitter = model.splitter()
    for group in _groups(texts, _BATCHES_AHEAD * options.batch_size):
        for summary in _summaries(model, splitter, group, options):
            yield summary._replace(warnings=_warnings(summary))


def sentence_scores(model: Model, text: str) -> list[tuple[int, int, float]]:
    """The start, the end and the score, from 0 to 1, of each sentence that the model reads."""
    (document,) = score_documents(model, model.splitter(), [text], Options())
    scores = torch.from_numpy(document.logits).sigmoid().tolist()
    return [(x.start, x.end, score) for x, score in zip(document.sentences, scores, strict=True)]


def takes_whole_sentences(model: Model, options: Options) -> bool:
    """Unless ``options`` name a mode, any of the search's asks for the pointer decoder."""
    if options.whole_sentences is not None:
        return options.whole_sentences
    is_searching = search_flags(options) or options.max_source_positions
    return model.metadata.whole_sentences and not is_searching


def search_flags(options: Options) -> list[str]:
    """The flags of those given ``options`` that only the pointer decoder's search has."""
    return [flag_name(x) for x in SEARCH_OPTIONS if getattr(options, x) != getattr(Options, x)]


def check(options: Options) -> None:
    """Refuse ``options`` that no model could follow."""
    check_options(options)
    if options.min_len and options.max_len and options.min_len > options.max_len:
        raise CbsumError(f"--min-len {options.min_len} is more than --max-len {options.max_len}")


def check_size(place: str, text: str) -> None:
    """Refuse a ``text`` that would take far longer than its size suggests."""
    if len(text) > MAX_UNSPACED_CHARACTERS:
        longest, unit = max(map(len, text.split(" "))), "characters without a space"
        check_limit(place, longest, MAX_UNSPACED_CHARACTERS, unit, "divide it")


def _check_mode(model: Model, options: Options) -> None:
    if not has_selector(model) and (options.guided or options.copy_threshold):
        flag = "--guided" if options.guided else "--copy-threshold"
        raise CbsumError(f"{flag} needs a model with a selector, and this has none")
    if has_selector(model) and options.whole_sentences and search_flags(options):
        raise CbsumError(
            f"{search_flags(options)[0]} is for the pointer decoder, which has no part in choosing "
            "whole sentences; their length is set by --num-sentences and --max-words"
        )


def _summaries(
    model: Model, splitter: Splitter, texts: list[Text], options: Options
) -> list[Summary]:
    if takes_whole_sentences(model, options):
        documents = score_documents(model, splitter, texts, options)
        return [extract(model, document, options) for document in documents]
    pointer = Pointer(model, options)
    if options.guided:
        documents = score_documents(model, splitter, texts, options)
        sources = [best_part(model, document, pointer.limit) for document in documents]
    else:
        sources = [_running_text(text, splitter) for text in texts]
    return pointer.summaries([splitter.article(source, pointer.limit) for source in sources])


def _running_text(text: Text, splitter: Splitter) -> str:
    """Plain text as it is, as in training, and of a document the sentences that are prose."""
    if isinstance(text, str) and UNREADABLE not in text:
        return text
    sentences = read_sentences(text, splitter.settings.lang, splitter.is_tokenized(as_string(text)))
    return "\n".join(sentence.text for sentence in sentences if sentence.is_prose)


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


def _warnings(summary: Summary) -> list[str]:
    found = [TRUNCATED] if summary.is_truncated else []
    if summary.read >= _ENOUGH_WORDS and summary.unknown > SUSPICIOUS_UNKNOWN * summary.read:
        found.append(
            f"{summary.unknown / summary.read:.0%} of the words are outside the model's "
            "vocabulary; is the text in the language and of the kind that it was trained on?"
        )
    return found
