"""Make a checkpoint the model that comes with the package, in 16 bits and with its defaults.

    python benchmarks/news_model.py CHECKPOINT

`studies.sh news-model` trains the checkpoint, and `studies.sh news-card` measures the result.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

from fairseq_cbsum.model import exported

DEFAULTS = {"splice_penalty": 5, "whole_sentences": True, "lead_bias": True}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        export = ["export", "--half", parser.parse_args().checkpoint, str(folder)]
        subprocess.run([sys.executable, "-m", "fairseq_cbsum", *export], check=True)
        description = dataclasses.replace(exported.read_description(folder), **DEFAULTS)
        exported.write_export(exported.NEWS_MODEL, description, exported.read_weights_file(folder))
