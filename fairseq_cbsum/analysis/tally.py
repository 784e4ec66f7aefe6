"""Raters' answers, with the key applied."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fairseq_cbsum.analysis.json_file import member
from fairseq_cbsum.analysis.study import Key, read_study_file
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.ratings import Agreement, agreement, sign_test

# A rater's vote on each pair that they answered: 1 for the first system, -1 for the second, or 0.
Votes = dict[int, int]

_FOR_A = {"a": 1, "b": -1, "tie": 0}


class Outcome(NamedTuple):
    """``wins`` are the first system's and the second's, and ``p`` is the sign test's."""

    wins: tuple[int, int]
    ties: int
    unanswered: int
    p: float

    @classmethod
    def of(cls, votes: Collection[int], pairs: int) -> "Outcome":
        wins = sum(vote > 0 for vote in votes), sum(vote < 0 for vote in votes)
        return cls(wins, len(votes) - sum(wins), pairs - len(votes), sign_test(*wins))


class Tally(NamedTuple):
    raters: dict[str, Outcome]
    overall: Outcome
    agreement: Agreement | None


def tally(key: Key, paths: Sequence[str]) -> Tally:
    """Votes on one pair are not independent, so overall it counts once, for whichever has more."""
    raters: dict[str, Votes] = {}
    files: dict[str, str] = {}
    for path in paths:
        rater, votes = _read_answers(path, key)
        if rater.casefold() in files:
            raise CbsumError(
                f"{files[rater.casefold()]} and {path} are both from {rater!r}; give the later one"
            )
        raters[rater], files[rater.casefold()] = votes, path
    size = len(key.pairs)
    by_pair = [[votes[pair] for votes in raters.values() if pair in votes] for pair in range(size)]
    return Tally(
        {rater: Outcome.of(votes.values(), size) for rater, votes in raters.items()},
        Outcome.of([sum(votes) for votes in by_pair if votes], size),
        agreement(by_pair),
    )


def _read_answers(path: str, key: Key) -> tuple[str, Votes]:
    root = read_study_file(path, "answers")
    if (study := member(root, "study", str, path)) != key.study:
        raise CbsumError(
            f"{path}: answers the page {study}, but the key is of the page {key.study}"
        )
    answers = member(root, "answers", list, path)
    if len(answers) != len(key.pairs):
        raise CbsumError(f"{path}: has {len(answers)} answers for {len(key.pairs)} pairs")
    votes = {}
    for position, (answer, pair) in enumerate(zip(answers, key.pairs, strict=True)):
        if answer is None:
            continue
        if (for_a := _FOR_A.get(str(answer).strip().lower())) is None:
            raise CbsumError(
                f'{path}, pair {position + 1}: expected "A", "B", "tie" or null, not {answer!r:.40}'
            )
        votes[position] = for_a if pair.a == key.systems[0] else -for_a
    return member(root, "rater", str, path).strip() or path, votes
