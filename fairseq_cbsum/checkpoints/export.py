from fairseq_cbsum.checkpoints.metadata import (  # noqa: F401
    EXPORTED_SETTINGS,
    FILES,
    NEWS_MODEL,
    WEIGHTS,
    is_export,
)
from fairseq_cbsum.checkpoints.metadata import export_metadata as read_description  # noqa: F401
