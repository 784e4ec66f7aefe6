"""Compiling LaTeX, as a paper would."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

needs_pdflatex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "pdftotext"))),
    reason="needs pdflatex and pdftotext: apt install texlive-latex-recommended poppler-utils",
)
PAPER = r"""\documentclass{article}\usepackage{booktabs}
\begin{document}\input{tables}\clearpage The paper goes on.\end{document}"""


def printed(latex, alone=False):
    """The text of the PDF of a paper that holds `latex`, or of that `alone`, in single spaces."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tables.tex").write_text(latex, encoding="utf-8")
        Path(folder, "paper.tex").write_text(latex if alone else PAPER, encoding="utf-8")
        for command in ("pdflatex -halt-on-error paper.tex", "pdftotext -layout paper.pdf -"):
            done = subprocess.run(
                command.split(), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
            )
            assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    text = " ".join(done.stdout.decode().split())
    assert alone or "The paper goes on." in text
    return text
