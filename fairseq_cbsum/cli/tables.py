"""Names that the commands share for their output."""

from fairseq_cbsum.io.destinations import check_output_path
from fairseq_cbsum.text.tables import (
    Rows,
    latex_table,
    markdown_table,
    markdown_text,
    terminal_table,
)
from fairseq_cbsum.text.terminal import printable

__all__ = ["Rows", "latex_table", "markdown_table", "markdown_text", "printable", "terminal_table"]
__all__ += ["check_output_path"]
