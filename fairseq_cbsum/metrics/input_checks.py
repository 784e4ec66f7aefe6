"""Warnings about input that can be scored, but probably not as its owner expects."""

import re
from collections.abc import Iterator, Sequence

from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.text.boundaries import find_sentences, is_tagged

_WORD_CHARACTER = re.compile(r"[^\W_]")
_LETTER = re.compile(r"[^\W\d_]")
_OTHER_LETTER = re.compile(r"[^\x00-\x7f\W\d]")


def count_empty(file: Texts) -> int:
    """How many texts have no letter or digit."""
    texts = (
        " ".join(find_sentences(text, "lines")) if is_tagged(text) else text
        for text in file.texts()
    )
    return sum(not _WORD_CHARACTER.search(text) for text in texts)


def check_file(file: Texts, *, unicode: bool, auto_sentences: bool) -> Iterator[str]:
    texts = list(file.texts())
    total = len(texts)
    if empty := count_empty(file):
        yield f"{file.path}: {empty} of {total} texts have no words; they score 0 and are counted"
    if not unicode and _loses_letters(texts):
        yield (
            f"{file.path}: ROUGE-1.5.5 ignores every letter outside a-z, and this file has many; "
            "--unicode keeps them"
        )
    if sum("@@ " in text or "▁" in text for text in texts) > total / 4:
        yield f"{file.path}: the words seem to be split into subwords; decode with --post-process"
    if auto_sentences and not file.listed and file.sentence_rule == "lines":
        whole = [text for text in texts if "\n" not in text and not is_tagged(text)]
        unsplit = sum(len(find_sentences(text, "prose")) > 1 for text in whole)
        if unsplit > total / 4:
            yield (
                f"{file.path}: {unsplit} of {total} texts seem to hold several sentences but no "
                "newline, which lowers ROUGE-L; --sentences prose splits them"
            )


def check_unknown_words(references: Texts, systems: Sequence[Texts]) -> Iterator[str]:
    if any("<unk>" in text for text in references.texts()):
        for system in systems:
            if any("<unk>" in text for text in system.texts()):
                yield (
                    f"{system.path} and {references.path} both hold <unk>, which matches as a "
                    "word here; in fairseq-generate's own output it never does"
                )


def check_files2rouge_input(file: Texts) -> Iterator[str]:
    if cut := sum("<" in text for text in file.texts()):
        yield f'{file.path}: files2rouge ignores a sentence from "<" on, here in {cut} texts'


def _loses_letters(texts: list[str]) -> bool:
    """True if one text is mostly in another script, or one character in 100 is such a letter."""
    lost = 0
    for text in texts:
        if not text.isascii() and (others := len(_OTHER_LETTER.findall(text))):
            lost += others
            if others > len(_LETTER.findall(text)) / 2:
                return True
    return lost > sum(map(len, texts)) / 100
