"""Raters' answers, with the key applied."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_cbsum.analysis.study import Answers, Key, read_study_file
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.corpus import FilePath
from fairseq_cbsum.metrics.significance import Agreement, agreement, sign_test
from fairseq_cbsum.text.tables import terminal_table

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


@dataclass(frozen=True)
class Tally:
    """The result of a blind comparison.

    Attributes:
        systems: The two systems' names.
        pairs: The number of pairs on the page.
        raters: Each rater's ``wins`` for the two systems, ``ties``, ``unanswered`` pairs, and the
            ``p`` of a two-sided sign test.
        overall: The same over all raters. Votes on one pair are not independent, so a pair counts
            once, for the system that has more of them.
        agreement: The raters' ``observed`` agreement and Krippendorff's ``alpha``, on the ``items``
            that have several answers.
    """

    systems: Sequence[str]
    pairs: int
    raters: dict[str, Outcome]
    overall: Outcome
    agreement: Agreement | None

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum human-eval tally --json`` prints."""

        def fields(outcome: Outcome) -> dict[str, Any]:
            return {**outcome._asdict(), "wins": dict(zip(self.systems, outcome.wins, strict=True))}

        return {
            "pairs": self.pairs,
            **fields(self.overall),
            "raters": {name: fields(outcome) for name, outcome in self.raters.items()},
            "agreement": self.agreement and self.agreement._asdict(),
        }

    def to_table(self) -> str:
        """The text that ``cbsum human-eval tally`` prints."""
        outcomes = list(self.raters.items())
        if len(outcomes) > 1:
            outcomes.append(("all, by votes", self.overall))
        rows = [["rater", *(f"{name} wins" for name in self.systems), "ties", "unanswered", "p"]]
        for name, (wins, ties, unanswered, p) in outcomes:
            shown = f"{p:.3f}" if p >= 0.001 else "<0.001"
            rows.append([name, *map(str, (*wins, ties, unanswered)), shown])
        lines = [terminal_table(rows, labels=1), "", "p: two-sided sign test, without the ties"]
        if self.agreement:
            items, observed, alpha = self.agreement
            shown = "undefined, as all answers are the same" if alpha is None else f"{alpha:.3f}"
            lines.append(
                f"agreement on the {items} pairs with several answers: {observed:.1%}; "
                f"Krippendorff's alpha: {shown}"
            )
        return "\n".join(lines)


def tally_study(key: FilePath, answers: Sequence[FilePath]) -> Tally:
    """Count the raters' votes, as ``cbsum human-eval tally`` does.

    Args:
        key: The file of the study's key.
        answers: The file that each rater downloaded.

    Returns:
        The wins and ties, with a sign test and the raters' agreement.

    Raises:
        CbsumError: If a file is damaged or answers another page, or two are from one rater.
    """
    study = read_study_file(str(key), Key)
    raters: dict[str, Votes] = {}
    files: dict[str, str] = {}
    renamed: list[tuple[str, str]] = []
    for path in map(str, answers):
        found = read_study_file(path, Answers)
        rater, votes = found.rater.strip() or path, _votes(found, study, path)
        if earlier := files.get(rater.casefold()):
            raise CbsumError(f"{earlier} and {path} are both from {rater!r}; give the later one")
        raters[rater], files[rater.casefold()] = votes, path
        renamed += [(name, path) for name in found.formerly]
    for name, path in renamed:
        if (earlier := files.get(name.casefold(), path)) != path:
            raise CbsumError(
                f"{earlier} and {path} are both from {name!r}, who then changed the name; give the "
                f'later one, or delete "formerly" in {path} if they are two people'
            )
    size = len(study.pairs)
    by_pair = [[votes[pair] for votes in raters.values() if pair in votes] for pair in range(size)]
    return Tally(
        study.systems,
        size,
        {rater: Outcome.of(votes.values(), size) for rater, votes in raters.items()},
        Outcome.of([sum(votes) for votes in by_pair if votes], size),
        agreement(by_pair),
    )


def _votes(found: Answers, key: Key, path: str) -> Votes:
    if found.study != key.study:
        raise CbsumError(
            f"{path}: answers the page {found.study}, but the key is of the page {key.study}"
        )
    answers = found.answers
    if len(answers) != len(key.pairs):
        raise CbsumError(f"{path}: has {len(answers)} answers for {len(key.pairs)} pairs")
    votes = {}
    for position, (answer, pair) in enumerate(zip(answers, key.pairs, strict=True)):
        if answer is None:
            continue
        if (for_a := _FOR_A.get(answer.strip().lower())) is None:
            raise CbsumError(
                f'{path}, pair {position + 1}: expected "A", "B", "tie" or null, not {answer!r:.40}'
            )
        votes[position] = for_a if pair.a == key.systems[0] else -for_a
    return votes
