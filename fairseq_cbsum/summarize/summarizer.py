"""``fairseq_cbsum.Summarizer``: raw text in, readable summaries out."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

import torch

from fairseq_cbsum import cores
from fairseq_cbsum.checkpoints.export import NEWS_MODEL
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import MAX_LINE_CHARACTERS, too_large
from fairseq_cbsum.io.pairs import read_article
from fairseq_cbsum.summarize.engine import Engine, check_size
from fairseq_cbsum.summarize.loading import AnyModel, load_model
from fairseq_cbsum.summarize.options import Options
from fairseq_cbsum.summarize.summary import Summary
from fairseq_cbsum.text.prose import Text

Input = str | os.PathLike[str]


class Summarizer:
    """A trained model that summarizes texts and files. Threads and forked workers can share one.

    Args:
        model: A model that is already loaded. ``from_pretrained`` loads one.
    """

    def __init__(self, model: AnyModel) -> None:
        self._engine = Engine(model)
        cores.prepare_for_forks()

    @classmethod
    def from_pretrained(
        cls,
        path: str | os.PathLike[str] = NEWS_MODEL,
        device: str | torch.device | None = None,
        *,
        user_dir: str | os.PathLike[str] | None = None,
    ) -> "Summarizer":
        """Load an exported model, a checkpoint, or the ``--save-dir`` of a finished training.

        A checkpoint may also be that of fairseq's own Transformer, BART or LSTM.

        Args:
            path: By default the small model of English news that comes with the package.
            device: Such as ``"cpu"`` or ``"cuda:1"``. By default it is a GPU if there is one.
            user_dir: A folder of Python code to import first, for a model with parts of your own.

        Raises:
            CbsumError: If the model is missing or damaged, or needs code that is not imported.
        """
        return cls(load_model(path, device, user_dir))

    @overload
    def summarize(self, texts: Input, **options: Any) -> str: ...

    @overload
    def summarize(self, texts: Iterable[Input], **options: Any) -> list[str]: ...

    def summarize(  # type: ignore[misc]
        self,
        texts: Input | Iterable[Input],
        *,
        whole_sentences: bool | None = None,
        num_sentences: int | None = None,
        max_words: int | None = None,
        batch_size: int = 32,
        max_source_positions: int | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
        beam: int | None = None,
        no_repeat_ngram_size: int | None = None,
        splice_penalty: int | None = None,
        guided: bool = False,
        copy_threshold: int | None = None,
        exact_search: bool = False,
    ) -> str | list[str]:
        """One text's summary, or a list with the summary of each text. An empty text stays empty.

        To give ``max_source_positions`` or a later argument is to ask for the pointer decoder,
        unless ``whole_sentences`` is given. Those count the model's words: punctuation too, and
        subwords if it has such. A ``UserWarning`` says when an article was truncated, or has many
        unknown words.

        Args:
            texts: Articles as they are typed, or the ``Path`` of each one's file: a text, a web
                page, an e-mail, a PDF or a Word file. A ``str`` is never taken for a file's name.
            whole_sentences: Take sentences of the article, word for word, or else let the pointer
                decoder write. The default is the model's own, which is off for one that you train.
            num_sentences: The most sentences. By default there are up to 3 whole sentences, or as
                many as ``max_words`` holds, or as many as the pointer decoder writes.
            max_words: The most words, as they stand between spaces.
            batch_size: How many articles are summarized at a time.
            max_source_positions: How much of an article is read. By default a selector reads all,
                and the pointer decoder as much as in training.
            min_len: The shortest summary. By default it comes from the training data, but is at
                most half of the article.
            max_len: The longest summary. By default it comes from the training data.
            beam: The width of the search. The default is 4.
            no_repeat_ngram_size: No run of this many words is written twice; 0 allows any. The
                default is 3, or 6 for subwords and characters.
            splice_penalty: The cost, in nats, of each word at which a summary leaves the article's
                sentences. By default it is the model's own, which is 0 for one that you train.
            guided: The pointer decoder reads the selector's best sentences, and not the first.
            copy_threshold: It copies no word that the selector scores below this many percent.
            exact_search: Score every word in 32 bits. By default a large vocabulary is screened in
                8 bits on a CPU, and only likely words are scored exactly.

        Raises:
            CbsumError: If an option is out of range, or an item is unreadable or too long.
        """
        given = locals()
        found = self._run(texts, Options(**{name: given[name] for name in Options._fields}))
        return found[0].text if isinstance(texts, str | os.PathLike) else [x.text for x in found]

    def summaries(self, texts: Input | Iterable[Input], **options: Any) -> list[Summary]:
        """A record for each text, with the summary's sentences, their spans and their scores.

        Args:
            texts: One article or several, each a ``str`` or the ``Path`` of a file.
            **options: The keyword arguments of ``summarize``.
        """
        return self._run(texts, Options(**options))

    def _run(self, texts: Input | Iterable[Input], options: Options) -> list[Summary]:
        every = [texts] if isinstance(texts, str | bytes | os.PathLike) else texts
        if not isinstance(every, Iterable) or (
            hasattr(every, "keys") and not hasattr(every, "dtype")
        ):
            raise CbsumError(
                f"texts must be a text or a list of texts, not a {type(texts).__name__}"
            )
        of_files: dict[int, str] = {}

        def read(index: int, item: object) -> Text:
            if not isinstance(item, os.PathLike):
                return _checked(f"texts[{index}]", item)
            pair = read_article(Path(item))
            check_size(str(item), pair.article)
            of_files[index] = pair.article
            return pair.paragraphs or pair.article

        found = list(self._engine.run((read(*x) for x in enumerate(every)), options))
        for message in dict.fromkeys(x for summary in found for x in summary.warnings):
            warnings.warn(message, stacklevel=3)
        return [x._replace(article=of_files.get(index)) for index, x in enumerate(found)]


def _checked(place: str, text: object) -> str:
    if not isinstance(text, str):
        raise CbsumError(f"{place} must be a str or a Path, but is {type(text).__name__}")
    if len(text) > MAX_LINE_CHARACTERS:
        raise too_large(place, MAX_LINE_CHARACTERS)
    check_size(place, text)
    return text
