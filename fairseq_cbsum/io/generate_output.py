"""What ``fairseq-generate`` and ``fairseq-interactive`` print: shuffled lines among log lines."""

import re
from collections.abc import Sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import Line

_RESULT = re.compile(r"([STHD])-(\d{1,18})(?:\t|$)")
_SIGN_OF_FAIRSEQ = re.compile(r"[STHD]-\d+\t|\d{4}-[\d:, -]+\| INFO \| fairseq")


def is_generate_output(lines: Sequence[Line]) -> bool:
    return any(_SIGN_OF_FAIRSEQ.match(line.text) for line in lines)


def parse_generate_output(path: str, lines: Sequence[Line], *, targets: bool) -> dict[int, Line]:
    """Each example's best hypothesis, or its target, in the order of the ids.

    A ``D-`` line, which is detokenised like the target, is preferred to its ``H-`` line.
    """
    found: dict[str, dict[int, Line]] = {kind: {} for kind in "STHD"}
    previous = None
    for number, text in lines:
        if not (match := _RESULT.match(text)):
            continue
        kind, example, text = match[1], int(match[2]), text[match.end() :]
        if kind in "HD":
            text = _without_score(text, f"{path}, line {number}")
        if example not in found[kind]:
            found[kind][example] = Line(number, text)
        elif kind in "ST" or example != previous:
            # With --nbest an id also repeats, but in one unbroken run, the best first.
            raise CbsumError(
                f"{path}, line {number}: {kind}-{example} is also on line "
                f"{found[kind][example].number}; the file holds more than one run"
            )
        previous = example

    wanted = "T-" if targets else "H- or D-"
    chosen = found["T"] if targets else found["H"] | found["D"]
    if not chosen:
        raise CbsumError(f"{path}: this output of fairseq has no {wanted} lines")
    if missing := set().union(*found.values()) - chosen.keys():
        raise CbsumError(
            f"{path}: example {min(missing)} has no {wanted} line; is the file cut short?"
        )
    return dict(sorted(chosen.items()))


def _without_score(text: str, place: str) -> str:
    score, _, words = text.partition("\t")
    try:
        float(score)
    except ValueError:
        raise CbsumError(
            f"{place}: expected a score, a tab and the hypothesis, but found {text[:40]!r}"
        ) from None
    return words
