"""Warnings about input that can be scored, but probably not as its owner expects."""

import re
from collections.abc import Iterator, Sequence

from fairseq_cbsum.io.texts import Texts
from fairseq_cbsum.text.boundaries import find_sentences, is_tagged
from fairseq_cbsum.text.markup import count_escaped

_WORD_CHARACTER = re.compile(r"[^\W_]")
_LETTER = re.compile(r"[^\W\d_]")
_OTHER_LETTER = re.compile(r"[^\x00-\x7f\W\d]")
_BRACKETS = ("-lrb-", "-LRB-")
_COLUMNS = re.compile(r"\S*\d\t")
_TOKEN_IDS = re.compile(r"\[?\d+(?:,? +(?:\d+|<<?unk>>?)){2,}\]?")


def count_empty(file: Texts) -> int:
    """How many texts have no letter or digit."""
    return sum(not _WORD_CHARACTER.search(text) for text in file.untagged())


def check_file(file: Texts, *, unicode: bool, auto_sentences: bool) -> Iterator[str]:
    """What is odd about one file. The flags say that ROUGE has these settings."""
    texts = list(file.texts())
    total = len(texts)
    if empty := count_empty(file):
        yield f"{file.path}: {empty} of {total} texts have no words; they score 0 and are counted"
    if not unicode and _loses_letters(texts):
        yield (
            f"{file.path}: ROUGE-1.5.5 ignores every letter outside a-z, and this file has many; "
            "--unicode keeps them"
        )
    if sum(bool(_TOKEN_IDS.fullmatch(text)) for text in texts) > total / 2:
        yield (
            f"{file.path}: the texts seem to be the ids of BPE tokens, so their scores mean "
            "nothing; decode them, as fairseq-generate --bpe gpt2 does for BART"
        )
    if sum(4 * text.count(" Ġ") > text.count(" ") for text in texts if "Ġ" in text) > total / 2:
        yield f"{file.path}: the texts seem to be pieces of GPT-2's BPE; decode them first"
    if sum(text.startswith(("b'", 'b"')) for text in texts) > total / 2:
        yield f"{file.path}: the texts seem to be Python's bytes, and their b counts as a word"
    if sum("\\n" in text for text in texts) > total / 4:
        yield f"{file.path}: many texts hold a backslash and an n, which is not read as a newline"
    if escaped := count_escaped(texts):
        yield f"{file.path}: {escaped} texts hold escapes such as &amp;, which count as words"
    has_lines = file.format == "text" and total > empty + 1
    if has_lines and all(_COLUMNS.match(text) for text in texts if text):
        yield f"{file.path}: each line starts with an id or a score and a tab, which count as words"
    if auto_sentences and not file.listed and file.sentence_rule == "lines":
        whole = [text for text in texts if "\n" not in text and not is_tagged(text)]
        unsplit = sum(len(find_sentences(text, "prose")) > 1 for text in whole)
        if unsplit > total / 4:
            yield (
                f"{file.path}: {unsplit} of {total} texts seem to hold several sentences but no "
                "newline, which lowers ROUGE-L; --sentences prose splits them"
            )


def check_unknown_words(references: Texts, systems: Sequence[Texts]) -> Iterator[str]:
    """Whether ``<unk>`` would be counted as a match."""
    if any("<unk>" in text for text in references.texts()):
        for system in systems:
            if any("<unk>" in text for text in system.texts()):
                yield (
                    f"{system.path} and {references.path} both hold <unk>, which matches as a "
                    "word here; in fairseq-generate's own output it never does"
                )


def check_brackets(references: Texts, systems: Sequence[Texts]) -> Iterator[str]:
    """Whether only one side writes brackets as the Penn Treebank does, which makes them words."""

    def has(file: Texts, *signs: str) -> bool:
        return any(sign in text for text in file.texts() for sign in signs)

    for system in systems:
        for one, other in ((system, references), (references, system)):
            if has(one, *_BRACKETS) and has(other, "(") and not has(other, *_BRACKETS):
                yield f'{one.path} has -lrb-, which counts as a word, where {other.path} has "("'


def check_files2rouge_input(file: Texts) -> Iterator[str]:
    """What that tool, which takes every text as it is, would get wrong."""
    if cut := sum("<" in text for text in file.texts()):
        yield f'{file.path}: files2rouge ignores a sentence from "<" on, here in {cut} texts'
    if sum("@@ " in text or "▁" in text for text in file.texts()) > len(file.examples) / 4:
        yield f"{file.path}: the words seem to be split into subwords; decode with --post-process"


def _loses_letters(texts: list[str]) -> bool:
    """True if one text is mostly in another script, or one character in 100 is such a letter."""
    lost = 0
    for text in texts:
        if not text.isascii() and (others := len(_OTHER_LETTER.findall(text))):
            lost += others
            if others > len(_LETTER.findall(text)) / 2:
                return True
    return lost > sum(map(len, texts)) / 100
