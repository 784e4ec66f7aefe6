"""``fairseq_cbsum.Summarizer``: raw text in, readable summaries out."""

import itertools
import os
import warnings
from collections.abc import Iterable
from typing import Any, overload

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.engine import Engine
from fairseq_cbsum.inference.loading import AnyModel, load_model
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.inference.summary import Summary, language_warning
from fairseq_cbsum.io.lines import MAX_LINE_CHARACTERS, too_large
from fairseq_cbsum.model.exported import NEWS_MODEL


class Summarizer:
    """A trained model that summarizes raw text. Threads can share one, and it keeps no text.

    Args:
        model: A model that is already loaded. ``from_pretrained`` loads one.
    """

    def __init__(self, model: AnyModel) -> None:
        self._engine = Engine(model)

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
    def summarize(self, texts: str, **options: Any) -> str: ...

    @overload
    def summarize(self, texts: Iterable[str], **options: Any) -> list[str]: ...

    def summarize(  # type: ignore[misc]
        self,
        texts: str | Iterable[str],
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
            texts: Articles, as they are typed.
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
            CbsumError: If an option is out of range, or an item is not text or is too long.
        """
        given = locals()
        found = self._run(texts, Options(**{name: given[name] for name in Options._fields}))
        return found[0].text if isinstance(texts, str) else [summary.text for summary in found]

    def summaries(self, texts: str | Iterable[str], **options: Any) -> list[Summary]:
        """A record for each text, with the summary's sentences, their spans and their scores.

        Args:
            texts: One article or several, as they are typed.
            **options: The keyword arguments of ``summarize``.
        """
        return self._run(texts, Options(**options))

    def _run(self, texts: str | Iterable[str], options: Options) -> list[Summary]:
        every = [texts] if isinstance(texts, str | bytes) else texts
        if not isinstance(every, Iterable) or (
            hasattr(every, "keys") and not hasattr(every, "dtype")
        ):
            raise CbsumError(
                f"texts must be a text or a list of texts, not a {type(texts).__name__}"
            )
        found = list(self._engine.run(itertools.starmap(_checked, enumerate(every)), options))
        if any(summary.is_truncated for summary in found):
            # The text is the same for every call, so that Python shows and remembers it once.
            warnings.warn(
                "an article is longer than the model reads, so only its start was summarized; "
                "max_source_positions sets how much",
                stacklevel=3,
            )
        if message := language_warning(sum(x.read for x in found), sum(x.unknown for x in found)):
            warnings.warn(message, stacklevel=3)
        return found


def _checked(index: int, text: object) -> str:
    if not isinstance(text, str):
        raise CbsumError(f"texts[{index}] must be a str, but is {type(text).__name__}")
    if len(text) > MAX_LINE_CHARACTERS:
        raise too_large(f"texts[{index}]", MAX_LINE_CHARACTERS)
    return text
