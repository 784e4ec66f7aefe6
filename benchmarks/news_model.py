"""Make the model that comes with the package, and measure it through `cbsum summarize`.

    python benchmarks/news_model.py WORK [--keep-weights]

It is the RL model of `real_news.py`, which is trained unless WORK has it, and replaces the files in
fairseq_cbsum/news_model. `news_selector.py` then adds the selector. The measuring, which is of the
pointer decoder, takes about 12 minutes of one core.
"""

import argparse
import dataclasses
import hashlib
import json
import re
import shutil
import statistics
from pathlib import Path

import real_news
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.pairs import read_pairs
from fairseq_cbsum.model import exported
from record import ROOT, write_result
from steps import CORPUS, Figures, output, run, start

TEST = "{corpus}/test.jsonl.xz"
SPLICE_PENALTY, OTHER_PENALTIES = 5, (0, 10)


def measured(name: str, command: str) -> Figures:
    return run(name, f"cbsum {command} --json") | json.loads(output(name))


def describe(name: str, corpus: Path) -> Figures:
    """Of the summaries in NAME.log, whose articles are in ``corpus``."""
    summaries = [json.loads(line)["summary"] for line in output(name).splitlines()]
    pairs = read_pairs([str(corpus)], "ignored", ReadOptions())
    in_one_piece = [
        letters(sentence) in article
        for summary, article in zip(summaries, (letters(x.article) for x in pairs), strict=True)
        for sentence in summary.splitlines()
    ]
    return {
        "sentences_in_one_piece": round(100 * statistics.fmean(in_one_piece), 1),
        "with_unk": sum("<unk>" in text for text in summaries),
        "without_a_final_stop": sum(not x.rstrip("\"')”’").endswith((*".?!",)) for x in summaries),
        "words": round(statistics.fmean(len(text.split()) for text in summaries), 1),
    }


def letters(text: str) -> str:
    """What tokenised and printed text have in common."""
    return re.sub(r"-[lr][rsc]b-|\W", "", text.lower())


def measure_penalties() -> Figures:
    """On the validation articles from which the model's penalty is chosen."""
    figures = {"articles": run("some", f"xzcat {real_news.VALID} | head -n 1000")}
    penalties = {f"penalty-{x}": x for x in sorted([SPLICE_PENALTY, *OTHER_PENALTIES])}
    for name, penalty in penalties.items():
        figures[name] = run(name, f"cbsum summarize some.log --jsonl --splice-penalty {penalty}")
        figures[name] |= describe(name, Path("some.log"))
    systems = " ".join(f"{name}={name}.log" for name in penalties)
    return figures | {"rouge": measured("penalties", f"compare some.log {systems}")}


def measure_on_test() -> Figures:
    figures = {"summarize": run("shipped", f"cbsum summarize {TEST} --no-whole-sentences --jsonl")}
    run("lead-3", f"cbsum baseline lead {TEST}")
    see = "see_with_coverage={corpus}/outputs/see-pointer-gen-cov.jsonl.xz"
    systems = f"lead-3=lead-3.log shipped=shipped.log {see}"
    commands = {
        "rouge": f"compare {TEST} {systems}",
        "by_the_perl_script": f"score shipped.log {TEST} --engine perl",
        "abstraction": f"analyze abstraction {systems} references={TEST} --articles {TEST}",
        # With the first three sentences as the article, what is not novel is copied from them.
        "against_the_lead": f"analyze abstraction {systems} references={TEST} "
        "--articles lead-3.log --article-field summary",
        "repetition": f"analyze repetition {systems}",
    }
    figures |= {name: measured(f"shipped-{name}", command) for name, command in commands.items()}
    return figures | describe("shipped", CORPUS / "test.jsonl.xz")


def make_model() -> Figures:
    real_news.prepare()
    training = [real_news.cross_entropy(), real_news.reinforce()]
    run("export", f"cbsum export {real_news.REINFORCED} export --overwrite")
    shutil.copytree("export", exported.NEWS_MODEL, dirs_exist_ok=True)
    weights = (exported.NEWS_MODEL / exported.WEIGHTS).read_bytes()
    return {"training": training, "sha256": hashlib.sha256(weights).hexdigest()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep-weights", action="store_true", help="measure, and do not train")
    args, results = start(parser)
    if args.keep_weights:
        earlier = json.loads((ROOT / "benchmarks/results/news_model.json").read_text())
        results["command"] += " --keep-weights"
        results |= {name: earlier[name] for name in ("training", "sha256")}
    else:
        results |= make_model()
    description = exported.read_description(exported.NEWS_MODEL)
    description = dataclasses.replace(description, splice_penalty=SPLICE_PENALTY)
    weights = exported.read_weights_file(exported.NEWS_MODEL)
    exported.write_export(exported.NEWS_MODEL, description, weights)
    write_result("news_model", results | {"valid": measure_penalties(), "test": measure_on_test()})


if __name__ == "__main__":
    main()
