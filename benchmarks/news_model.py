"""Make the model that comes with the package, and measure it through `cbsum summarize`.

    python benchmarks/news_model.py WORK

It is the RL model of `real_news.py`, which is trained unless WORK has it. Its default least length
is chosen on validation data, and the test set is then summarized once. After the training it takes
about 20 minutes of one core, and replaces the files in fairseq_cbsum/news_model.
"""

import argparse
import hashlib
import json
import lzma
import shutil
import statistics
from pathlib import Path

import real_news
from fairseq_cbsum.data import exported
from record import write_result
from steps import CORPUS, Figures, output, run, start

LEAST_LENGTHS = (35, 50, 65)
TEST = "{corpus}/test.jsonl.xz"


def measured(name: str, command: str) -> Figures:
    return run(name, f"cbsum {command} --json") | json.loads(output(name))


def choose_least_length() -> tuple[int, Figures]:
    """By ROUGE-1 plus ROUGE-L, on every third validation article."""
    with lzma.open(CORPUS / "valid.jsonl.xz") as file:
        Path("valid3.jsonl").write_bytes(b"".join(file.readlines()[::3]))
    trials = {}
    for least in LEAST_LENGTHS:
        name = f"least-{least}"
        done = run(name, f"cbsum summarize --model export valid3.jsonl --min-len {least} --jsonl")
        scores = measured(f"{name}-score", f"score {name}.log valid3.jsonl")
        trials[least] = done | {x: scores[x]["f"] for x in ("rouge1", "rouge2", "rougeL")}
    best = max(trials, key=lambda least: trials[least]["rouge1"] + trials[least]["rougeL"])
    return best, {str(least): figures for least, figures in trials.items()}


def install(least: int) -> None:
    exported.NEWS_MODEL.mkdir(exist_ok=True)
    shutil.copytree("export", exported.NEWS_MODEL, dirs_exist_ok=True)
    manifest = exported.NEWS_MODEL / exported.MANIFEST
    settings = json.loads(manifest.read_text()) | {"min_len": least}
    manifest.write_text(json.dumps(settings, indent=2) + "\n")


def measure_on_test() -> Figures:
    figures = {"summarize": run("shipped", f"cbsum summarize {TEST} --jsonl")}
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
    summaries = [json.loads(line)["summary"] for line in output("shipped").splitlines()]
    return figures | {
        "with_unk": sum("<unk>" in text for text in summaries),
        "without_a_final_stop": sum(not x.rstrip("\"')”’").endswith((*".?!",)) for x in summaries),
        "words": round(statistics.fmean(len(text.split()) for text in summaries), 1),
    }


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    real_news.prepare()
    results["training"] = [real_news.cross_entropy(), real_news.reinforce()]
    run("export", f"cbsum export {real_news.REINFORCED} export --overwrite")
    least, results["least_length_on_validation"] = choose_least_length()
    install(least)
    weights = (exported.NEWS_MODEL / exported.WEIGHTS).read_bytes()
    results |= {"sha256": hashlib.sha256(weights).hexdigest(), "min_len": least}
    write_result("news_model", results | {"test": measure_on_test()})


if __name__ == "__main__":
    main()
