"""How a corpus was turned into words. Data folders, checkpoints and exports carry these."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

from fairseq_cbsum.errors import CbsumError

# An escaped style writes some signs as its tokeniser does by default: `&quot;`, or `-LRB-`.
Style = Literal["moses", "moses-escaped", "ptb", "ptb-escaped"]
STYLES: tuple[str, ...] = get_args(Style)

_LANGUAGE = re.compile(r"([a-z]{2,3})([-_][a-z0-9]+)*")
_WORDS_THAT_TELL = 20_000


@dataclass(frozen=True)
class TextSettings:
    """``pretokenized`` says how the corpus came. ``style`` says how raw text is made like it."""

    pretokenized: bool = False
    lowercase: bool = False
    lang: str = "en"
    style: str = "moses"
    bpe_codes: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise ValueError(f"unknown style {self.style!r}")

    def to_json(self) -> dict[str, Any]:
        """All but the subwords' codes, which are large and are stored beside it."""
        stored = asdict(self)
        return {"bpe": bool(stored.pop("bpe_codes")), **stored}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], bpe_codes: str = "") -> "TextSettings":
        """The settings that ``to_json`` ``stored``, with the ``bpe_codes`` from beside them."""
        plain = {name: value for name, value in stored.items() if name != "bpe"}
        return cls(**plain, bpe_codes=bpe_codes if stored.get("bpe") else "")

    def like(self, words: Sequence[str]) -> "TextSettings":
        """With the letter case and the style of a tokenised corpus that has these ``words``."""
        cased = [word for word in words[:_WORDS_THAT_TELL] if word.lower() != word.upper()]
        # Corpora in lower case may still have a few marks such as UNK.
        is_lower = 100 * sum(not word.islower() for word in cased) < len(cased)
        marks = [(rank, word) for rank, word in enumerate(words) if not word.isalnum()]
        ranks = {word.lower(): rank for rank, word in reversed(marks)}

        def rank(*signs: str) -> int:
            return min(ranks.get(sign, len(words)) for sign in signs)

        style = "moses"
        if rank("-lrb-") < rank("("):
            style = "ptb-escaped"
        elif rank("n't", "``") < rank("'t", '"', "&apos;t", "&quot;"):
            style = "ptb"
        elif rank("&apos;s", "&quot;") < rank("'s", '"'):
            style = "moses-escaped"
        return replace(self, lowercase=self.lowercase or is_lower, style=style)


def settings_for(stored: TextSettings | None, words: Sequence[str]) -> TextSettings:
    """The settings for raw text, also if the data is another tool's or does not name its style."""
    stored = stored or TextSettings(pretokenized=True)
    is_open = stored.pretokenized and stored.style == "moses" and not stored.bpe_codes
    return stored.like(words) if is_open else stored


def language_code(text: str) -> str:
    """``de`` for the ``text`` ``de``, ``DE``, ``deu`` or ``de-AT``.

    Raises:
        CbsumError: If ISO 639 has no such language.
    """
    match = _LANGUAGE.fullmatch(text.lower())
    # Loading the list of languages takes longer than many commands do.
    if match and match[1] == "en":
        return "en"
    import langcodes

    if not (match and langcodes.tag_is_valid(match[1])):
        raise CbsumError(f"--lang must be a language's code, such as en, de or zh, but is {text!r}")
    short = langcodes.standardize_tag(match[1])
    return short if len(short) < len(match[1]) else match[1]
