"""The manual's commands and programs, run as the pages print them, on a little made-up news."""

import csv
import glob
import hashlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from commands import cbsum, fairseq, fork_programs, program, read_records, write_records
from made_up_news import write_corpus
from tiny_pretrained import save_model

ROOT = Path(__file__).parents[1]
SIZES = {"train": 40, "valid": 4, "test": 4}
WIDTHS = "--embed-dim 8 --encoder-dim 8 --decoder-dim 8 --attention-dim 8 --output-dim 8"
# These are added to the pages' own flags, and override them.
SMALLER = {
    "cbsum train": f"{WIDTHS} --updates 1 1 1 --max-target-positions 8 --num-workers 0",
    "fairseq-train": f"{WIDTHS} --max-update 2 --max-target-positions 8 --num-workers 0",
    "fairseq-generate": "--max-len-b 8 --num-workers 0",
}
# They install the package. The quickstart has a test of its own below.
INSTALLERS = ("examples/quickstart.sh", "scripts/test.sh")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path, SIZES)
    shutil.copy(ROOT / "examples/article.txt", tmp_path)


def run_command(line):
    line = line.replace("$(cbsum user-dir)", cbsum("user-dir").out.strip())
    line, _, output = line.replace(" examples/", f" {ROOT}/examples/").partition(" > ")
    line += "".join(f" {flags}" for start, flags in SMALLER.items() if line.startswith(start))
    line = re.sub(r"\S+-\*", lambda match: " ".join(sorted(glob.glob(match[0]))), line)
    name, arguments = line.split(" ", 1)
    if name == "cbsum":
        # A page may show two ways to make one folder.
        result = cbsum(arguments + (" --overwrite" if arguments.startswith("preprocess") else ""))
    elif name == "python":
        result = program(f"{sys.executable} {ROOT}/{arguments}")
    else:
        result = fairseq(name.removeprefix("fairseq-"), arguments, cwd=Path.cwd())
    if output:
        Path(output).write_text(result.out)
    return result.succeeded().out


def follow(page):
    """Do what the page's blocks say, and return what its commands print and its programs define.

    A block without a language holds commands. A Python block whose first line is a comment with a
    file's name is added to that file.
    """
    printed, names = [], {}
    text = (ROOT / page).read_text(encoding="utf-8")
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if file := re.match(r"# (\S+\.py)", block):
            Path(file[1]).parent.mkdir(exist_ok=True)
            with open(file[1], "a") as code:
                code.write(block)
        elif language == "python":
            exec(block, names)
        elif not language:
            for line in filter(None, block.replace("\\\n", "").splitlines()):
                if shlex.split(line)[0] not in INSTALLERS:
                    printed.append(run_command(line))
    return "".join(printed), names


@pytest.mark.filterwarnings("ignore:an article is longer")
def test_the_readme(monkeypatch):
    monkeypatch.setattr("fairseq_cbsum.adapt.fine_tuning._MOST_ROUNDS", 1)
    with open("my-pairs.csv", "w", newline="") as file:
        table = csv.DictWriter(file, ["id", "article", "summary"])
        table.writeheader()
        table.writerows(read_records("train.jsonl"))
    printed, names = follow("README.md")
    assert "reopen the railway station" in printed
    assert "--criterion cbsum_rl" in printed
    assert "pairs: 4" in printed
    assert names["summarizer"].summarize("It rained.")


@pytest.mark.filterwarnings("ignore:an article is longer")
def test_the_tutorial():
    Path("scitldr").mkdir()
    for split, name in (("train", "train"), ("valid", "dev"), ("test", "test")):
        papers = [
            {"paper_id": x["id"], "source": [x["article"]], "target": x["summary"].splitlines()}
            for x in read_records(f"{split}.jsonl")
        ]
        write_records(f"scitldr/{name}.jsonl", papers)
    printed, names = follow("docs/tutorial.md")
    assert printed.count("pairs: 4") == 2
    assert names["summarizer"].summarize(names["abstract"])


def test_the_guide_to_publishing(monkeypatch):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    monkeypatch.setitem(SMALLER, "fairseq-generate", "--min-len 1 --max-len-b 8 --num-workers 0")
    Path("cnndm/3.0.0").mkdir(parents=True)
    for folder in ("cnn", "dailymail", "url_lists"):
        Path(folder).mkdir()
    for split, name in zip(SIZES, ("train", "validation", "test"), strict=True):
        rows = [
            {"article": x["article"], "highlights": x["summary"], "id": f"http://{name}/{i}"}
            for i, x in enumerate(read_records(f"{split}.jsonl"))
        ]
        table = arrow.Table.from_pylist(rows)
        parquet.write_table(table, f"cnndm/3.0.0/{name}-00000-of-00001.parquet")
        urls = "".join(f"{row['id']}\n" for row in rows)
        Path(f"url_lists/all_{split.removesuffix('id')}.txt").write_text(urls)
        for folder, row in zip(["cnn", "dailymail"] * len(rows), rows, strict=False):
            story = Path(folder, f"{hashlib.sha1(row['id'].encode()).hexdigest()}.story")
            story.write_text(f"{row['article']}\n\n@highlight\n\n{row['highlights']}")
    for folder in ("cnn", "dailymail"):
        Path(shutil.make_archive(folder, "gztar", ".", folder)).rename(f"{folder}_stories.tgz")
    printed, _ = follow("docs/publish.md")
    assert "pairs: 4" in printed
    assert {file.parts[1] for file in Path("boards").rglob("events.*")} == {"xe", "coverage", "rl"}
    card = Path("my-summarizer/README.md").read_text()
    assert "train: 40 pairs" in card
    assert re.findall(r"--criterion (\w+)", card) == ["cbsum_xe", "cbsum_xe", "cbsum_rl"]
    assert "validation `greedy_reward`" in card


@pytest.mark.filterwarnings("ignore:an article is longer")
def test_the_guide_to_pretrained_models(monkeypatch):
    Path("google-t5/t5-small").mkdir(parents=True)
    save_model("t5", Path(), Path("google-t5/t5-small"))
    monkeypatch.setitem(SMALLER, "cbsum train", "--updates 1 1 1 --batch-size 4 --no-rl")
    monkeypatch.setitem(SMALLER, "fairseq-train", "--max-update 2 --num-workers 0")
    printed, _ = follow("docs/pretrained.md")
    assert "ROUGE-1 = " in printed
    assert "train: 40 pairs" in Path("my-t5/README.md").read_text()


def test_the_guide_to_extending():
    cbsum("preprocess --train train.jsonl --valid valid.jsonl --test test.jsonl --destdir data")
    printed, _ = follow("docs/extending.md")
    assert "state_loss" in printed
    assert len(re.findall(r"(?m)^H-", printed)) == 4


def test_the_guide_to_python(data, trained):
    Path("data-bin").symlink_to(data)
    Path("checkpoints").mkdir()
    shutil.copy(trained, "checkpoints/checkpoint_best.pt")
    _, names = follow("docs/python.md")
    assert names["found"].attention.shape == (len(names["found"].summary), 15)
    assert names["comparison"].pairs == 4


def test_the_quickstart():
    """In a copy of the script's folders, where nothing is installed and everything is small."""
    shutil.copytree(ROOT / "examples", "examples")
    Path("scripts").mkdir()
    shrunk = [
        f'{name}() {{ command {name} "$@" {SMALLER[name]}; }}'
        for name in ("fairseq-train", "fairseq-generate")
    ]
    Path("scripts/environment.sh").write_text("\n".join(["venv=.venv", *shrunk]))
    printed = program("examples/quickstart.sh", env={"CBSUM_RUN": "run"}).succeeded().out
    assert printed.count("summary:   ") == 3
    assert "pairs: 100" in printed
    assert "reopen the railway station" in printed.splitlines()[-1]
