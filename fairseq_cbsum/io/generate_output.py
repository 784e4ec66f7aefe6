"""What ``fairseq-generate`` and ``fairseq-interactive`` print: shuffled lines among log lines."""

import re
from collections.abc import Iterable
from pathlib import Path

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.lines import Line

MAX_IDS = 500_000
MAX_CHARACTERS = 1_000_000_000

_RESULT = re.compile(r"([STHD])-(\d{1,18})(?:\t|$)")
_SIGN_OF_FAIRSEQ = re.compile(r"[STHD]-\d+\t|\d{4}-[\d:, -]+\| INFO \| fairseq")
_TWO_RUNS = "the file holds more than one run"


def is_generate_output(line: str) -> bool:
    """Whether only fairseq would print ``line``."""
    return bool(_SIGN_OF_FAIRSEQ.match(line))


def find_output(folder: str) -> str | None:
    """The file that ``--results-path`` has put into ``folder``, if it is such a folder."""
    names = sorted(map(str, Path(folder).glob("generate-*.txt*")))
    if len(names) > 1:
        raise CbsumError(f"{folder}: holds both {names[0]} and {names[1]}; give one of them")
    return names[0] if names else None


def parse_generate_output(path: str, lines: Iterable[Line], *, targets: bool) -> dict[int, Line]:
    """Each example's hypothesis with the highest score, or its target, in the order of the ids.

    A ``D-`` line, which is detokenised like the target, is preferred to its ``H-`` line.
    """
    found: dict[str, dict[int, Line]] = {kind: {} for kind in "STHD"}
    best: dict[tuple[str, int], float] = {}
    apart: dict[int, str] = {}
    previous, size = None, 0
    for number, text in lines:
        if not (match := _RESULT.match(text)):
            continue
        kind, example, place = match[1], int(match[2]), f"{path}, line {number}"
        text = text[match.end() :] if kind != "S" else ""
        earlier = found[kind].get(example)
        if earlier and (kind in "ST" or example != previous):
            twice = f"{place}: {kind}-{example} is also on line {earlier.number}; {_TWO_RUNS}"
            if kind in "ST":
                raise CbsumError(twice)
            apart.setdefault(example, twice)
        previous = example
        if kind in "HD":
            score, text = _split_score(text, place)
            if earlier and not score > best[kind, example]:
                continue
            best[kind, example] = score
        found[kind][example] = Line(number, text)
        check_limit(place, len(found[kind]), MAX_IDS, "examples in one output of fairseq")
        check_limit(place, size := size + len(text), MAX_CHARACTERS, "characters in one output")

    # --nbest prints an example's hypotheses together. If they are apart, only a single S- or T-
    # line shows that the file was sorted, and is not two runs.
    for example, twice in apart.items():
        if example not in found["S"] and example not in found["T"]:
            raise CbsumError(twice)
    wanted = "T-" if targets else "H- or D-"
    chosen = found["T"] if targets else found["H"] | found["D"]
    if not chosen:
        raise CbsumError(f"{path}: this output of fairseq has no {wanted} lines")
    if missing := set().union(*found.values()) - chosen.keys():
        raise CbsumError(
            f"{path}: example {min(missing)} has no {wanted} line; is the file cut short?"
        )
    return dict(sorted(chosen.items()))


def _split_score(text: str, place: str) -> tuple[float, str]:
    score, _, words = text.partition("\t")
    try:
        return float(score), words
    except ValueError:
        raise CbsumError(
            f"{place}: expected a score, a tab and the hypothesis, but found {text[:40]!r}"
        ) from None
