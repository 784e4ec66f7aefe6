"""From text to the words that a model reads, in the style of its corpus.

Cutting never changes a character, so that a summary can be put together as its article was typed.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, Literal, NamedTuple, get_args

import regex

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text import normalized, sentences, without_controls
from fairseq_cbsum.text.sentences import FULL_STOP

_UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
)
# Japanese has a mark for long vowels that belongs to no one script.
UNSPACED = regex.compile(rf"([{_UNSPACED}ー][{_UNSPACED}ー\p{{M}}]*)")
# Bounded runs of those scripts, and what stands between them.
_RUNS = regex.compile(rf"[{_UNSPACED}ー][{_UNSPACED}ー\p{{M}}]{{0,999}}|[^{_UNSPACED}ー]+")
_CHARACTER = regex.compile(r"\X")

_INNER_APOSTROPHE = regex.compile(r"(?<=[\p{L}\d.])’(?=\p{L})")
# Persian, Mongolian and the scripts of India have invisible joiners inside their words.
_IN_WORD = regex.compile(r"(?<=[\p{L}\p{M}\u200c\u200d\u2060\u180e])[\p{L}\p{M}\u2060\u180e]")
_CLITIC = r"'(?:s|m|d|re|ve|ll)(?!-?\w)"
_PTB_TOKEN = regex.compile(
    rf"""
    https?://[^"”<>]*[\w/] | \w[\w.+-]*@[\w-]+(?:\.[\w-]+)+
    | (?i:-[lr][rsc]b-) | `` | '' | -{{2,}} | \.{{2,}} | [?!]+ | \*+
    | (?i:{_CLITIC} | '(?:em|cause|til|\d0s)\b(?!') | 'n')
    | (?:[#@](?=\p{{L}}) | £(?=\d) | [A-Z]{{1,2}}\$ | \.(?=\d))? \w+
      (?: (?:[-/] | \.-? | (?<=\d)[,:](?=\d) | (?<=\b[A-Za-z]{{1,2}}|[A-Z])&(?=[A-Za-z]\b|[A-Z])
            | (?!(?i:{_CLITIC}))' ) \w+ )*
    | \X
    """,
    regex.VERBOSE,
)
_PTB_TWO_WORDS = regex.compile(r"(.+)(n't)|(can)(not)|(gon|wan)(na)|(got)(ta)", regex.IGNORECASE)
# No style cuts it, and each sets a comma after it apart.
_PLAIN_WORD = re.compile(r"(?!(?i:cannot|gonna|wanna|gotta)\Z)[^\W_]+")
_PTB_ABBREVIATION = regex.compile(
    r"inc|corp|co|ltd|bros|jr|sr|etc|vs?|st|mt|ft|ave|blvd|dept|sens|reps|cmdr|spc|pfc|cpl|"
    r"jan|feb|aug|sept?|oct|nov|dec|calif|fla|mrs?|ms|dr|sen|rep|gov|gen|lt|col|sgt|capt|rev|prof",
    regex.IGNORECASE,
)
_PTB = {"“": "``", "„": "``", "«": "``", "”": "''", "»": "''", "’": "'", "‘": "'", "`": "'"}
_PTB |= {"—": "--", "–": "--", "―": "--", "---": "--", "…": "...", "....": "..."}
_BRACKETS = ("-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-")
_ENTITIES = ("&amp;", "&#124;", "&lt;", "&gt;", "&apos;", "&quot;", "&#91;", "&#93;")
_PTB_ESCAPES = dict(zip("()[]{}", _BRACKETS, strict=True))
_MOSES_ESCAPES = dict(zip("&|<>'\"[]", _ENTITIES, strict=True))
_MOSES_ESCAPE_TABLE = str.maketrans(_MOSES_ESCAPES)
_MOSES_ESCAPED = regex.compile("|".join(_ENTITIES))
_UNESCAPED = {x.lower(): sign for sign, x in [*_PTB_ESCAPES.items(), *_MOSES_ESCAPES.items()]}

# What Moses's tokeniser writes, with its flag -a, for a hyphen inside a word.
SPLIT_HYPHEN = "@-@"
# No rule of Moses looks across a space between two letters, so a text can be divided there.
_MOSES_BLOCK = re.compile(r".{1,1000}.*?(?:(?<=[a-z]) (?=[a-z])|$)")

# An escaped style writes some signs as its tokeniser does by default: `&quot;`, or `-LRB-`.
Style = Literal["moses", "moses-escaped", "ptb", "ptb-escaped"]
STYLES: tuple[str, ...] = get_args(Style)

_LANGUAGE = re.compile(r"([a-z]{2,3})([-_][a-z0-9]+)*")
_WORDS_THAT_TELL = 20_000
# Longer stretches without a space are data or addresses, on which tokenisers take quadratic time.
_LONGEST_CHUNK = 300
# The rest of a longer word is dropped, since a summary could copy megabytes of it.
_LONGEST_WORD = 1_000
_CHUNKS_REMEMBERED = 25_000
_SAMPLE_CHARACTERS = 2_000

# The next word decides whether this stop belongs to its own. In the Treebank only a number does.
_OPEN_STOP, _OPEN_PTB_STOP = re.compile(r"\.\s+[^A-Z\s]"), re.compile(r"\.\s+[^\Wa-zA-Z]")
_LONE_MARK = re.compile(r" [.,!?。，](?!\S)")
_ATTACHED_STOP = re.compile(r"(?<![\w.])[^\W\d]{4,}\.(?!\S)|[^\s\x00-\x7f]。")
_ATTACHED_MARK = re.compile(r"""[^\W\d][,;!?)"”，](?!\S)|(?<!\S)[("“][^\W\d]|[^\W\d]，""")
_ATTACHED_END = re.compile(r"""(?<![\w.])\w+[.!?]["'”’)]*$""", re.MULTILINE)


@dataclass(frozen=True)
class TextSettings:
    """How a corpus was turned into words. Data folders, checkpoints and exports carry this.

    ``pretokenized`` says how the corpus came. ``style`` says how raw text is made like it.
    ``exact_moses`` is for a corpus that Moses's own tokeniser made: raw text gets its tokens
    without our corrections. ``split_hyphens`` is then that tokeniser's flag ``-a``.
    """

    pretokenized: bool = False
    lowercase: bool = False
    lang: str = "en"
    style: str = "moses"
    bpe_codes: str = field(default="", repr=False)
    exact_moses: bool = False
    split_hyphens: bool = False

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


def pipeline_settings(subwords: Sequence[str], codes: str, lang: str) -> TextSettings:
    """Those of a corpus that another tokeniser and subword-nmt's ``codes`` made."""
    found = TextSettings(pretokenized=True, lang=lang, bpe_codes=codes).like(subwords)
    if found.style.startswith("ptb"):
        return found
    # Moses sets each typed "&" and "@" apart, so only its own marks have one in a longer token.
    is_escaped = any(re.fullmatch(r"&(@@|(a|q|l|g|#).*)", subword) for subword in subwords)
    return replace(
        found,
        style="moses-escaped" if is_escaped else "moses",
        exact_moses=True,
        split_hyphens=not {SPLIT_HYPHEN, "@-@@", "@@@"}.isdisjoint(subwords),
    )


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


class Token(NamedTuple):
    """A model's ``word``, how it was ``typed``, and whether a space came before it."""

    word: str
    typed: str
    spaced: bool


def looks_tokenized(text: str) -> bool:
    """Whether the text has punctuation, and nearly all of that stands alone."""
    sample = text[:_SAMPLE_CHARACTERS]
    lone = len(_LONE_MARK.findall(sample))
    attached = (len(pattern.findall(sample)) for pattern in (_ATTACHED_MARK, _ATTACHED_STOP))
    return lone > 0 and lone > 4 * sum(attached)


def _is_raw(summary: str, article: str) -> bool:
    has_attached_end = _ATTACHED_END.search(summary) and not _LONE_MARK.search(summary)
    return bool(has_attached_end) or not looks_tokenized(article or summary)


class Tokenizer:
    """Gives whole words; ``Subwords`` splits them further. No text becomes ``&amp;`` unasked.

    It remembers the words that it has cut, so it is for one thread and one body of text.
    """

    def __init__(self, settings: TextSettings, pretokenized: bool | None = None) -> None:
        """``pretokenized`` is about the texts to come. By default a text is taken as it is only if
        it looks tokenised and the model's corpus was."""
        self.settings, self._pretokenized = settings, pretokenized
        self._is_ptb = settings.style.startswith("ptb") and not settings.exact_moses
        self._open_stop = _OPEN_PTB_STOP if self._is_ptb else _OPEN_STOP
        remembered = functools.lru_cache(_CHUNKS_REMEMBERED)
        self._tokens_of = remembered(functools.partial(_tokens, settings))
        self._words_of = remembered(functools.partial(_words, settings))

    def is_tokenized(self, text: str) -> bool:
        """Whether ``text`` is only to be split at its spaces."""
        if self._pretokenized is None:
            return self.settings.pretokenized and looks_tokenized(text)
        return self._pretokenized

    def words(self, text: str) -> list[str]:
        """The words of ``text``, as the model's corpus spells them."""
        if self.is_tokenized(text):
            return (_cleaned(text).lower() if self.settings.lowercase else _cleaned(text)).split()
        # Most of the time of summarizing goes into single sentences, which need no `Token`.
        if self._is_ptb and text.isprintable() and not self._needs_context(text):
            return list(chain.from_iterable(map(self._words_of, normalized(text).split())))
        return [token.word for tokens in self._chunks(text) for token in tokens]

    def tokens(self, text: str) -> Iterator[Token]:
        """``words``, as they were typed. Only as much of the text is cut as is asked for."""
        if self.is_tokenized(text):
            for typed in (word[:_LONGEST_WORD] for word in _cleaned(text).split()):
                yield Token(typed.lower() if self.settings.lowercase else typed, typed, True)
        else:
            yield from chain.from_iterable(self._chunks(text))

    def summary_words(self, text: str, article: str = "") -> list[str]:
        """The words of a summary, in which a line break ends a sentence.

        In raw text that becomes a full stop only where the line has no final punctuation. Text that
        is only split at its spaces may be raw too, which its ``article`` helps to tell.
        """
        stop = "。" if self.settings.lang in ("zh", "ja") else FULL_STOP
        lines = [line for line in _cleaned(text).split("\n") if line.strip()]
        is_split = self.is_tokenized(text)
        if is_split and len(lines) > 1 and not _is_raw(text, article):
            return sentences.join_sentences(map(self.words, lines), stop)
        words: list[str] = []
        for number, line in enumerate(lines, 1):
            words += self.words(line)
            if words and number < len(lines) and not sentences.is_punctuated(line):
                words[-1:] = [words[-1] + stop] if is_split else [words[-1], stop]
        return words

    def _chunks(self, text: str) -> Iterator[Iterable[Token]]:
        """The tokens of one stretch of ``text`` after another."""
        if self.settings.exact_moses:
            line = " ".join(chunk[:_LONGEST_WORD] for chunk in text.split())
            yield from (_cut_as_moses(self.settings, x[0]) for x in _MOSES_BLOCK.finditer(line))
            return
        lines = _cleaned(text).strip().split("\n")
        for line, next_line in pairwise([*lines, "end"]):
            # The Treebank takes "winter.The" for one word, so only an open stop needs sentences.
            parts: Iterable[str] = [line]
            if not self._is_ptb or self._open_stop.search(line):
                parts = sentences.split_prose(line, self.settings.lang, self._is_ptb)
            for part in parts:
                if self._needs_context(part):
                    yield from self._chunks_in_context(part.split())
                else:
                    yield chain.from_iterable(map(self._tokens_of, part.split()))
            # See et al. gave titles and captions a full stop, so models of their text expect it.
            is_last = line.strip() and not next_line.strip()
            if self._is_ptb and is_last and not sentences.is_ended(line):
                yield (Token(FULL_STOP, FULL_STOP, False),)

    def _needs_context(self, text: str) -> bool:
        return len(text) > _LONGEST_WORD or bool(self._open_stop.search(text))

    def _chunks_in_context(self, chunks: list[str]) -> Iterator[tuple[Token, ...]]:
        """Whether a full stop belongs to its word depends on how the next word starts."""
        for chunk, after in pairwise([*chunks, "A"]):
            if len(chunk) > _LONGEST_WORD:
                # A line without spaces is cut only as far as it is read.
                for run in _RUNS.finditer(chunk):
                    first, *rest = _tokens(self.settings, run[0][:_LONGEST_WORD])
                    yield (first._replace(spaced=not run.start()), *rest)
            elif chunk[-1] == "." and (after[0].islower() or after[0].isdigit()):
                yield self._tokens_of(chunk, "a" if after[0].islower() else "1")
            else:
                yield self._tokens_of(chunk)


def _cleaned(text: str) -> str:
    return normalized(without_controls(text))


def _cut_as_moses(settings: TextSettings, block: str) -> tuple[Token, ...]:
    tokens, position = [], 0
    for piece in _moses(settings.lang).tokenize(block, settings.split_hyphens, escape=False):
        typed = unspell(piece, "moses")
        start = max(position, block.find(typed, position))
        word = piece.translate(_MOSES_ESCAPE_TABLE) if settings.style == "moses-escaped" else piece
        word = word.lower() if settings.lowercase else word
        tokens.append(Token(word, typed, start > position or not position))
        position = start + len(typed)
    return tuple(tokens)


def _tokens(settings: TextSettings, chunk: str, following: str = "A") -> tuple[Token, ...]:
    typed = _cut(settings, chunk, following)
    return tuple(map(Token, _spell(settings, typed), typed, chain([True], repeat(False))))


def _words(settings: TextSettings, chunk: str) -> tuple[str, ...]:
    if chunk.isascii() and _PLAIN_WORD.fullmatch(chunk):
        return (chunk.lower() if settings.lowercase else chunk,)
    return _spell(settings, _cut(settings, chunk, "A"))


def _cut(settings: TextSettings, chunk: str, following: str) -> list[str]:
    """The tokens of what stands between two spaces, as they are typed.

    ``following`` stands for the next word: ``a``, ``A`` or ``1``. It decides on a full stop.
    """
    typed: list[str] = []
    for index, part in enumerate([chunk] if chunk.isascii() else UNSPACED.split(chunk)):
        if index % 2:
            typed += [part] if settings.bpe_codes else _CHARACTER.findall(part)
        elif len(part) > _LONGEST_CHUNK or (part.isalnum() and _PLAIN_WORD.match(part)):
            typed.append(part)
        elif chunk.isascii() and part[-1] == "," and _PLAIN_WORD.fullmatch(part[:-1]):
            typed += [part[:-1], ","]
        elif part:
            typed += _pieces(part, following, settings.style, settings.lang)
    return typed


def _pieces(chunk: str, following: str, style: str, lang: str) -> list[str]:
    cut = _ptb_pieces if style.startswith("ptb") else _moses_pieces
    if chunk.isascii():
        pieces = cut(chunk, following, lang)
    else:
        pieces = cut(_INNER_APOSTROPHE.sub("'", chunk), following, lang)
        if style == "ptb-escaped":
            pieces = [part for piece in pieces for part in re.split("(^£)", piece) if part]
        # Moses parts accents from their letters, emoji from their joiners, and scripts it lacks.
        borders = {match.end() for match in _CHARACTER.finditer(chunk)}
        ends = [
            end
            for end in accumulate(map(len, pieces))
            if end in borders
            and (chunk[end - 1 : end + 1].isascii() or not _IN_WORD.match(chunk, end))
        ]
        pieces = [chunk[start:end] for start, end in pairwise([0, *ends])]
    if len(pieces) > 1 and pieces[-1] == "." and sentences.is_abbreviation(pieces[-2], lang):
        pieces[-2:] = [pieces[-2] + "."]
    return pieces


def _spell(settings: TextSettings, typed: Sequence[str]) -> tuple[str, ...]:
    """The model's words for the tokens of one chunk."""
    words = []
    for index, token in enumerate(typed):
        word = token if token.isalnum() else _spell_signs(typed, index, settings.style)
        words.append(word.lower() if settings.lowercase else word)
    return tuple(words)


def _spell_signs(typed: Sequence[str], index: int, style: str) -> str:
    word = typed[index].replace("’", "'") if len(typed[index]) > 1 else typed[index]
    if style.startswith("moses"):
        return word if style == "moses" else word.translate(_MOSES_ESCAPE_TABLE)
    if word == '"':
        return "``" if _opens_quotation(typed, index) else "''"
    if style == "ptb":
        return _PTB.get(word, word)
    if word in ("‘", "`") or (word == "'" and _opens_quotation(typed, index)):
        return "`"
    return "#" if word == "£" else _PTB_ESCAPES.get(word) or _PTB.get(word, word)


def unspell(word: str, style: str) -> str:
    """What a word of ``style`` stands for. Quotes keep their direction."""
    if word == SPLIT_HYPHEN:
        return "-"
    if style == "moses-escaped":
        return str(_MOSES_ESCAPED.sub(lambda match: _UNESCAPED[match[0]], word))
    if style == "ptb-escaped" and word.upper() in _BRACKETS:
        return _UNESCAPED[word.lower()]
    return word


def _opens_quotation(tokens: Sequence[str], index: int) -> bool:
    """Whether the straight quote at ``index`` of one stretch's tokens is an opening one."""
    before, after = tokens[:index], tokens[index + 1 :]
    if not after:
        return False
    return not before or (after[0][0].isalnum() and not before[-1][-1].isalnum())


def _moses_pieces(chunk: str, following: str, lang: str) -> list[str]:
    pieces: list[str] = _moses(lang).tokenize(f"A {chunk} {following}", escape=False)[1:-1]
    # Moses takes a few rare words for its own placeholders.
    return pieces if "".join(pieces) == chunk else [chunk]


def _ptb_pieces(chunk: str, following: str, lang: str) -> list[str]:
    """sacremoses has a Penn Treebank mode, but that fails on every input."""
    pieces: list[str] = []
    for piece in _PTB_TOKEN.findall(chunk):
        two = len(piece) > 3 and _PTB_TWO_WORDS.fullmatch(piece)
        if two:
            pieces += filter(None, two.groups())
        elif piece == "." and pieces and _keeps_full_stop(pieces[-1], following, lang):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return pieces


def _keeps_full_stop(word: str, following: str, lang: str) -> bool:
    if not word[-1].isalpha() or word[0] == "'":
        return False
    if "." in word:
        return bool(regex.fullmatch(r"\p{L}{1,2}(\.\p{L})+", word))
    # Moses's own rule, which also keeps any stop before a lower-case word, is not the Treebank's.
    is_numeric = word in _moses(lang).NUMERIC_ONLY_PREFIXES
    is_known = following == "1" if is_numeric else word in _moses(lang).NONBREAKING_PREFIXES
    return is_known or bool(lang == "en" and _PTB_ABBREVIATION.fullmatch(word))


@functools.cache
def _moses(lang: str) -> Any:
    from sacremoses import MosesTokenizer

    # Moses gets no Chinese or Japanese from here, and would take their punctuation for letters.
    tokenizer = MosesTokenizer("en" if lang in ("zh", "ja", "cjk") else lang)
    # It asks this of single characters, and builds a set of all lower-case ones each time.
    tokenizer.islower = functools.cache(tokenizer.islower)
    # This is a list, in which every word before a full stop is looked up.
    tokenizer.NONBREAKING_PREFIXES = frozenset(tokenizer.NONBREAKING_PREFIXES)
    return tokenizer
