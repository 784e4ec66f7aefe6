"""Making a data folder: one pass over the pairs' text, and then quick ones over their ids."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, dataclass, replace
from itertools import chain, compress, groupby, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from fairseq_cbsum.config import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.data import folder
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.encoding import END, Block, Rows, Store, available_cores, divide, encode
from fairseq_cbsum.data.folder import FILES, HELD_OUT, TRAINING
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Order, in_order
from fairseq_cbsum.io.output import atomic_folder, check_destination, check_output_path
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.options import check_options, option
from fairseq_cbsum.text import tokenizer
from fairseq_cbsum.text.subwords import Subwords, learn_codes
from fairseq_cbsum.text.tokenizer import Style, TextSettings

logger = logging.getLogger(__name__)

# The vocabularies of cbsum_small and of cbsum.
_USUAL_SIZES = (10_000, 50_000)
_ARTICLES_THAT_TELL = 32
_PATHS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "PATH"}


@dataclass(frozen=True)
class FolderOptions:
    """Where a data folder goes, and how text becomes its ids."""

    destdir: str = option("the folder to make", MISSING, metavar="DIR")
    overwrite: bool = option("replace a data folder that this command made", False)
    workers: int | None = option("processes that tokenise (default: one a core)", bounds=(1, 1024))
    lang: str | None = option("the language, such as de or zh (default: en)", metavar="CODE")
    lowercase: bool = option("lower-case all text; summaries get capitals from the article", False)
    style: Style | None = option("how words are split (default: as in tokenised text, or moses)")
    pretokenized: bool | None = option("only split at spaces (default: by a path's first articles)")
    bpe: int | None = option("learn N merges of subwords (default: whole words)", bounds=(1, 10**9))
    vocab: str | None = option(
        "keep the words and text settings of this export, data folder or file of words and counts",
        metavar="PATH",
    )


@dataclass(frozen=True)
class PreprocessOptions(FolderOptions):
    """The flags of ``cbsum preprocess``."""

    train: list[str] | None = option("files, folders, archives, or - for standard input", **_PATHS)
    train1: list[str] | None = option("more, which --upsample-primary does not repeat", **_PATHS)
    valid: list[str] | None = option("the validation split", **_PATHS)
    test: list[str] | None = option("the test split, which needs no summaries", **_PATHS)
    split: str | None = option(
        "divide --train into train, valid and test by percentages, as 80/10/10", metavar="SHARES"
    )
    write_held_out: bool = option("write the text that --split holds out, as JSON Lines", False)

    def __post_init__(self) -> None:
        check_options(self)
        if self.write_held_out and not self.split:
            raise CbsumError("--write-held-out writes what --split holds out; give that too")
        if self.vocab and self.bpe:
            raise CbsumError("--bpe would make a new vocabulary; --vocab brings its own subwords")
        if not self.train and (self.train1 or self.split):
            raise CbsumError("--train1 and --split need --train")
        if self.train1 and self.split:
            raise CbsumError("--train1 adds to the pairs of --train, and does not go with --split")
        for split in self.held_out_shares():
            if getattr(self, split):
                raise CbsumError(f"--{split} is given, so its share in --split must be 0")

    def held_out_shares(self) -> dict[str, float]:
        """The fractions that ``split`` holds out, without the splits that get nothing."""
        try:
            train, *others = map(float, (self.split or "100/0").split("/"))
            total = sum(others, train)
            adds_up = abs(total - 100) < 0.11 or abs(total - 1) < 0.0011
            if len(others) in (1, 2) and adds_up and train > 0 and min(others) >= 0:
                return {split: x / total for split, x in zip(HELD_OUT, others, strict=False) if x}
        except ValueError:
            pass
        raise CbsumError(f"--split must be percentages such as 80/10/10, but is {self.split}")


def preprocess(
    splits: Mapping[str, Iterable[Pair]],
    options: PreprocessOptions,
    inputs: Sequence[str],
    vocabulary: WordList | None,
    stored: TextSettings | None,
) -> None:
    """Write a data folder, whole or not at all, and log a report on each split.

    Args:
        splits: The pairs of ``train``, ``train1``, ``valid`` and ``test``, or of some of them.
        options: Where the folder goes, and how text becomes ids.
        inputs: The paths that the pairs come from, which are never replaced.
        vocabulary: The words at ``options.vocab``.
        stored: Their text settings, if those are stored with them.
    """
    settings, destination = _text_settings(options, vocabulary, stored), Path(options.destdir)
    if "train" not in splits and not (vocabulary and splits):
        raise CbsumError("give --train, or else --vocab with --valid or --test")
    check_destination(destination, "cbsum preprocess", FILES, options.overwrite)
    for file in filter(Path.exists, map(destination.joinpath, FILES)):
        check_output_path(file, [*inputs, options.vocab] if options.vocab else inputs)

    with atomic_folder(destination, FILES) as draft, _Corpus(draft, options, settings) as corpus:
        for split, pairs in splits.items():
            corpus.add(split, pairs)
        corpus.select()
        dictionary = corpus.write(vocabulary)
    settings = corpus.settings
    case = "lower case" if settings.lowercase else "cased"
    logger.info(
        f"wrote {destination}, with {len(dictionary.words):,} different {corpus.unit} "
        f"({settings.lang}, {case}, style {settings.style})"
    )


def _text_settings(
    options: FolderOptions, vocabulary: WordList | None, stored: TextSettings | None
) -> TextSettings:
    lang = options.lang and tokenizer.language_code(options.lang)
    given = {"lang": lang, "style": options.style, "lowercase": options.lowercase}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value}
    settings = tokenizer.settings_for(stored, vocabulary.words) if vocabulary else TextSettings()
    for name, value in chosen.items():
        own = getattr(settings, name)
        if stored and value != own:
            made = f"with --{name} {own}" if own else f"without --{name}"
            raise CbsumError(f"{options.vocab} was made {made}, which --vocab keeps")
    return replace(settings, pretokenized=False, **chosen)


class _Corpus(ExitStack):
    """Pairs on their way into ``draft``: ``add`` them, ``select`` each split's, and ``write``.

    An article has a row for each of its summaries.
    """

    def __init__(self, draft: Path, options: PreprocessOptions, settings: TextSettings) -> None:
        super().__init__()
        self.settings, self._draft, self._options = settings, draft, options
        self.unit = "subwords" if options.bpe or settings.bpe_codes else "words"
        self._store, self._texts = Store(self._scratch_file()), self._scratch_file()
        self._rows: dict[str, Rows] = {}
        # For each row: its file's place, whether its summary is its article's first, and where
        # its pair starts in `_texts`.
        self._orders: list[Order] = []
        self._is_first: list[bool] = []
        self._offsets: list[int] = []

    def add(self, split: str, pairs: Iterable[Pair]) -> None:
        """Tokenise ``pairs``, unless the options or a path's first articles say that they are."""
        store, options, start, recognised = self._store, self._options, len(self._store), 0
        workers = options.workers or available_cores()
        for _, of_path in groupby(pairs, lambda pair: pair.order[0]):
            sample, before = list(islice(of_path, _ARTICLES_THAT_TELL)), len(store)
            is_tokenized = options.pretokenized
            if is_tokenized is None:
                votes = [tokenizer.looks_tokenized(pair.article) for pair in sample if pair.article]
                is_tokenized = sum(votes) > 0.75 * len(votes)
            texts = self._noted(chain(sample, of_path))  # noqa: B031
            for words, block in encode(texts, self.settings, is_tokenized, workers):
                store.add(words, block)
            if is_tokenized and not options.pretokenized:
                recognised += len(store) - before
            if is_tokenized and not before:
                self._follow_corpus()
        _report(split, recognised, "{} were already tokenised, and are taken as they are")
        numbered = ((self._orders[row], row) for row in range(start, len(store)))
        self._rows[split] = self._usable(split, np.fromiter(in_order(numbered), np.int64))

    def select(self) -> None:
        """Settle each split's rows, so that no held-out article is trained on."""
        rows, articles = self._rows, self._store.fingerprints()
        shares = self._options.held_out_shares()
        if shares:
            whole = rows["train"]
            rows |= {split: whole[mask] for split, mask in divide(articles[whole], shares).items()}
        training = [split for split in TRAINING if split in rows]
        held_out = [split for split in HELD_OUT if split in rows]
        # Training gives way, so that the other splits stay aligned with their files.
        for other in reversed(held_out):
            for split in training:
                overlap = np.isin(articles[rows[split]], articles[rows[other]])
                if overlap.all():
                    # To give the same pairs twice is a way to check that a model can learn at all.
                    logger.info(f"{other}: is not held out: it has all the articles of {split}")
                else:
                    rows[split] = rows[split][~overlap]
                    _report(split, overlap.sum(), f"dropped {{}} whose article is in {other}")
        is_first = np.array(self._is_first)
        for split in training + held_out:
            first = rows[split][is_first[rows[split]]]
            further = len(rows[split]) - len(first)
            if split in training:
                _report(split, further, "{} are further summaries of an article")
                repeats = len(first) - len(np.unique(articles[first]))
                _report(split, repeats, "kept {} that repeat an earlier article")
            else:
                remark = "left out {} further references; `cbsum score` takes all from the file"
                _report(split, further, remark)
                rows[split] = first
            if self._options.write_held_out and split in shares:
                self._write_texts(split)

    def write(self, vocabulary: WordList | None) -> WordList:
        """Learn any subwords, fill the folder, and return its dictionary."""
        store, training, held_out = self._store, self._rows_of(TRAINING), self._rows_of(HELD_OUT)
        if self._options.bpe:
            found = store.occurrences(training)
            counts = zip(store.ids, found.counts.tolist(), strict=True)
            codes = learn_codes(dict(compress(counts, found.is_public)), self._options.bpe)
            self.settings = replace(self.settings, bpe_codes=codes)
        if self.settings.bpe_codes:
            store = store.into_subwords(Subwords(self.settings.bpe_codes), self._scratch_file())
        dictionary = _dictionary(store, training, held_out, vocabulary)
        ids = {word: i for i, word in enumerate(dictionary.words, len(CONTROL_SYMBOLS))}
        # Beside the end symbol, only the words of dropped pairs are not in the dictionary.
        new_ids = np.array([ids.get(word, EOS) for word in store.ids], folder.ID_TYPE)
        for split, rows in self._rows.items():
            blocks = (block._replace(ids=new_ids[block.ids]) for block in store.blocks(rows))
            self._write_split(split, blocks, dictionary.public_size())
        folder.write_settings(self._draft, dictionary, self.settings)
        return dictionary

    def _scratch_file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(dir=self._draft))

    def _noted(self, pairs: Iterable[Pair]) -> Iterator[tuple[str, str]]:
        """Each row's article and summary. What else is needed of it is noted on the way."""
        for pair in pairs:
            for number, summary in enumerate(pair.summaries or ("",)):
                self._orders.append(pair.order)
                self._is_first.append(number == 0)
                if self._options.write_held_out:
                    self._offsets.append(self._texts.tell())
                yield pair.article, summary
            if self._options.write_held_out:
                line = json.dumps([pair.id, pair.article, pair.summaries])
                self._texts.write(f"{line}\n".encode())

    def _follow_corpus(self) -> None:
        """Raw text has to get the letter case and style of the tokenised corpus that came first."""
        self.settings = replace(self.settings, pretokenized=True)
        if not self._options.vocab:
            words, counts = list(self._store.ids), self._store.counts(np.arange(len(self._store)))
            found = self.settings.like([words[i] for i in np.argsort(-counts, kind="stable")])
            is_chosen = self.settings.style != TextSettings.style
            self.settings = replace(found, style=self.settings.style) if is_chosen else found

    def _usable(self, split: str, rows: Rows) -> Rows:
        """Held-out splits keep pairs with an empty side, to stay aligned with their files."""
        no_article, no_summary = (self._store.sizes()[rows] == 1).T
        fate = "dropped" if split in TRAINING else "kept"
        _report(split, no_article.sum(), f"{fate} {{}} with no article")
        _report(split, (no_summary & ~no_article).sum(), f"{fate} {{}} with no summary")
        if split in TRAINING:
            rows = rows[~(no_article | no_summary)]
        if not len(rows) or no_article.all():
            wanted = "both an article and a summary" if split in TRAINING else "an article"
            raise CbsumError(f"--{split}: no record has {wanted}")
        return rows

    def _rows_of(self, splits: Iterable[str]) -> Rows:
        return np.concatenate([self._rows.get(split, np.zeros(0, np.int64)) for split in splits])

    def _write_texts(self, split: str) -> None:
        """As JSON Lines, with the pairs' ids if these tell them apart."""

        def pairs() -> Iterator[Any]:
            for row in self._rows[split]:
                self._texts.seek(self._offsets[row])
                yield json.loads(self._texts.readline())

        has_ids = len({name for name, _, _ in pairs() if name}) == len(self._rows[split])
        has_several = any(len(summaries) > 1 for _, _, summaries in pairs())
        with open(self._draft / f"held-out.{split}.jsonl", "w", encoding="utf-8") as file:
            for name, article, summaries in pairs():
                record = {"id": name, "article": article} if has_ids else {"article": article}
                record |= {"references": summaries} if has_several else {"summary": summaries[0]}
                print(json.dumps(record, ensure_ascii=False), file=file)

    def _write_split(self, split: str, blocks: Iterable[Block], public_size: int) -> None:
        limits = [public_size] if self.settings.bpe_codes else _USUAL_SIZES
        unknown = {min(limit, public_size): Counter[str]() for limit in limits}
        articles, summaries = (self._draft / folder.stem(split, side) for side in folder.SIDES)
        parts = []
        with open(f"{articles}.bin", "wb") as first, open(f"{summaries}.bin", "wb") as second:
            for block in blocks:
                of_summary = np.repeat(np.arange(block.sizes.size) % 2 == 1, block.sizes.ravel())
                first.write(block.ids[~of_summary].tobytes())
                second.write(block.ids[of_summary].tobytes())
                parts.append(block.sizes)
                for size, counts in unknown.items():
                    counts.update(_count_unknown(block, size))
        sizes = np.concatenate(parts)
        folder.write_index(articles, sizes[:, 0])
        if sizes[:, 1].max() > 1:
            folder.write_index(summaries, sizes[:, 1])
        else:
            Path(f"{summaries}.bin").unlink()
        for line in _describe(sizes - 1, unknown, self.unit):
            logger.info(f"{split}: {line}")


def _dictionary(store: Store, training: Rows, held_out: Rows, given: WordList | None) -> WordList:
    """Every word of these rows. The ``given`` ones come first, or else the public ones by falling
    frequency in training. The others follow with a count of 0."""
    found = store.occurrences(training)
    counts = dict(zip(store.ids, found.counts.tolist(), strict=True))
    used = compress(store.ids, found.counts + store.counts(held_out))
    words = sorted(sorted(word for word in used if word != END), key=lambda word: -counts[word])
    if given is None:
        public = [word for word in words if found.is_public[store.ids[word]]]
        given = WordList(public, [counts[word] for word in public]).only_public()
    known = set(given.words)
    others = [word for word in words if word not in known]
    return WordList(given.words + others, given.counts + [0] * len(others))


def _report(split: str, count: int | np.integer[Any], remark: str) -> None:
    if count:
        logger.info(f"{split}: {remark.format(f'{count:,}')}")


def _count_unknown(block: Block, size: int) -> dict[str, int]:
    """The words of ``block`` outside a vocabulary of ``size`` ids."""
    places = np.flatnonzero(block.ids >= size)
    texts = np.searchsorted(np.cumsum(block.sizes), places, side="right")
    of_summary = texts % 2 == 1
    pair_and_word = (texts // 2) << 32 | block.ids[places]
    return {
        "articles": int((~of_summary).sum()),
        "summaries": int(of_summary.sum()),
        "copyable": int(np.isin(pair_and_word[of_summary], pair_and_word[~of_summary]).sum()),
    }


def _describe(lengths: Rows, unknown: Mapping[int, Counter[str]], unit: str) -> Iterator[str]:
    """The report on texts of these ``lengths`` [pairs, 2], which count a ``unit``."""
    yield f"{len(lengths):,} pairs"
    for side, own in zip(("an article", "a summary"), lengths.T, strict=True):
        if own.any():
            median, high = np.percentile(own, [50, 95])
            yield (
                f"{unit} {side}: mean {own.mean():.0f}, median {median:.0f}, "
                f"95% up to {high:.0f}, longest {own.max()}"
            )
    articles, summaries = lengths.sum(axis=0).tolist()
    for size, counts in unknown.items():
        share = counts["articles"] / articles
        text = f"outside a vocabulary of {size:,}: {share:.1%} of the articles' {unit}"
        if summaries:
            text += f", {counts['summaries'] / summaries:.1%} of the summaries'"
        if counts["summaries"]:
            text += f"; {counts['copyable'] / counts['summaries']:.1%} of the latter can be copied"
        yield text
    if summaries > articles:
        yield "the summaries are longer than the articles; are the fields swapped?"
