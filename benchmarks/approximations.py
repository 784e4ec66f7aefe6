"""What the int8 shortlist costs the search in quality.

    python benchmarks/approximations.py

It needs the CNN/Daily Mail pairs, and trains a model in its --work folder. It times nothing.
"""

import argparse
import itertools
import json
import lzma
from pathlib import Path
from typing import Any

from record import ROOT, run_parts
from workspace import CORPUS, Workspace

ARTICLES = 1000


def search(work: Workspace) -> dict[str, Any]:
    """The paper's sizes and search, through fairseq-generate."""
    pairs, data = work.folder / "validation.jsonl", work.folder / "validation"
    if not data.exists():
        with lzma.open(CORPUS / "valid.jsonl.xz") as lines:
            pairs.write_bytes(b"".join(itertools.islice(lines, ARTICLES)))
        vocabulary = f"--pretokenized --vocab {work.data()}"
        work.run(f"fairseq_cbsum preprocess --test {pairs} {vocabulary} --destdir {data}")
    command = (
        f"fairseq_cli.generate {data} --user-dir {ROOT}/fairseq_cbsum --task cbsum --batch-size 32 "
        f"--path {work.paper_model()} --beam 4 --min-len 35 --max-len-b 120 "
        "--no-repeat-ngram-size 3 --max-source-positions 400 --num-workers 0"
    )
    summaries, figures = {}, {}
    for name, flags in {"exact": "--exact-search", "screened": ""}.items():
        (output := Path(work.folder, f"{name}.out")).write_text(work.run(f"{command} {flags}"))
        lines = (line.split("\t") for line in output.read_text().splitlines())
        summaries[name] = {fields[0]: fields[-1] for fields in lines if fields[0].startswith("H-")}
        figures[name] = json.loads(work.run(f"fairseq_cbsum score {output} {pairs} --json"))
    same = sum(summaries["screened"][key] == text for key, text in summaries["exact"].items())
    return {"articles": len(summaries["exact"]), "same": same} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", default=Workspace.folder, help="keeps the data and the models")
    args = parser.parse_args()
    run_parts("approximations", [search], None, Workspace(args.work))


if __name__ == "__main__":
    main()
