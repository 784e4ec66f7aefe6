"""The fields of a test set's files."""

from typing import NamedTuple

from fairseq_cbsum.io.fields import Lists


class Fields(NamedTuple):
    """Where a record keeps each text, if not under one of the usual names."""

    article: str | None = None
    reference: str | None = None
    hypothesis: str | None = None
    reference_lists: Lists | None = None
