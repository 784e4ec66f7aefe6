"""Make the model that comes with the package, and measure it through `cbsum summarize`.

    python benchmarks/news_model.py WORK

It is the RL model of `real_news.py`, which is trained unless WORK has it. After the training it
takes about 10 minutes of one core, and replaces the files in fairseq_cbsum/news_model.
"""

import argparse
import hashlib
import json
import shutil
import statistics

import real_news
from fairseq_cbsum.data import exported
from record import write_result
from steps import Figures, output, run, start

TEST = "{corpus}/test.jsonl.xz"


def measured(name: str, command: str) -> Figures:
    return run(name, f"cbsum {command} --json") | json.loads(output(name))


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
    shutil.copytree("export", exported.NEWS_MODEL, dirs_exist_ok=True)
    weights = (exported.NEWS_MODEL / exported.WEIGHTS).read_bytes()
    results["sha256"] = hashlib.sha256(weights).hexdigest()
    write_result("news_model", results | {"test": measure_on_test()})


if __name__ == "__main__":
    main()
