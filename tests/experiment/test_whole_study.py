"""One plan with every kind of system, and a metric of the user's own."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from commands import TINY, cbsum, read_records, write_records
from corpus_files import save
from fairseq_cbsum.experiment import Experiment
from papers import needs_pdflatex, printed

TRANSFORMER = "--arch transformer_tiny --encoder-layers 1 --decoder-layers 1"
ODD = r"../γ=2/3 & $\beta$ [50%]"
PLAN = f"""
data = "data"
train = "--recipe small --updates 2 0 0 --no-coverage --no-rl --batch-size 8"
decode = "--beam 2 --max-len-b 30 --no-repeat-ngram-size 0 --unkpen inf --lenpen 1"
score = "--metrics rouge,studied:missing --max-ngram 3"

[tests.test]
analyses = ["memory"]

[systems]
outside.files.test = ["1", "2", "3"]
pg = {{ train = "{TINY}", decode = "--max-len-b 4" }}
Transformer = {{ train = "{TRANSFORMER}", decode = "--max-len-b 4" }}
kept.model = "kept.pt"
'{ODD}' = {{ model = "kept.pt", decode = "--max-len-b 3", baseline = "kept" }}
export = {{ model = "export", summarize = "--min-len 1", baseline = '{ODD}' }}
"""
METRIC = """
def missing(summary, reference):
    return len(set(reference.split()) - set(summary.split()))

missing.lower_is_better = True
"""
FIXTURE = Path(__file__).parents[1] / "fixtures/experiment-2"


@pytest.fixture(scope="module")
def finished(corpus, data, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    save(folder, {"plan.toml": PLAN, "studied.py": METRIC})
    (folder / "data").symlink_to(data)
    shutil.copy(trained, folder / "kept.pt")
    for run in (1, 2, 3):
        words = (x["summary"].lower().split() for x in read_records(corpus / "test.jsonl"))
        write_records(folder / str(run), [{"summary": " ".join(x[: 2 * run])} for x in words])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        patch.chdir(folder)
        cbsum("export kept.pt export").succeeded()
        cbsum("experiment plan.toml").succeeded()
    return folder


@pytest.fixture
def moved(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "moved", symlinks=True))


def states():
    return {job.name: job.finished for job in Experiment("plan.toml").jobs()}


def change_plan(old, new):
    assert old in PLAN
    Path("plan.toml").write_text(PLAN.replace(old, new))


def test_each_kind_of_system_has_its_figures(moved):
    results = Experiment("plan.toml").results()
    found = results.tests["test"]
    assert list(found) == ["outside", "pg", "Transformer", "kept", ODD, "export"]
    assert [name for name, x in found.items() if "cosine" not in x.figures] == ["outside"]
    assert found["kept"].figures["rouge3"].mean > 50 > found[ODD].figures["rouge3"].mean
    for measure in ("rouge1", "rougeL", "studied:missing", "cosine"):
        assert found["export"].figures[measure].mean == pytest.approx(
            found["kept"].figures[measure].mean
        )
    assert "validation_bits" in results.training["Transformer"].figures
    assert results.notes == ["export is decoded by cbsum summarize, and so without --lenpen."]
    assert {x.name for x in Path("runs").iterdir()} == {
        "models",
        "reports",
        "results",
        "summaries",
        "texts",
    }


def test_outside_seeds_and_the_metric_are_as_in_compare(moved):
    (texts,), (kept,) = Path("runs/texts").iterdir(), Path("runs/summaries/kept").glob("*.txt")
    command = f"compare {texts} outside=1,2,3 {kept} --metrics studied:missing --json"
    base, other = json.loads(cbsum(command).succeeded().out)["systems"]
    found = Experiment("plan.toml").results().tests["test"]
    runs = found["outside"].figures["studied:missing"].runs
    assert runs == pytest.approx(base["studied:missing"]["runs"], abs=1e-4)
    gain, low, high = found["kept"].differences["studied:missing"].estimate
    assert gain == pytest.approx(other["studied:missing"]["difference"], abs=1e-4)
    assert [low, high] == pytest.approx(other["studied:missing"]["difference_interval"], abs=0.3)
    # The seeds of `outside` lie far apart, which an interval of the examples alone would not show.
    assert high - low > max(runs) - min(runs)


@needs_pdflatex
def test_the_tables_compile(moved):
    latex = Path("runs/results/plan/tables.tex").read_text()
    text = printed(latex, alone=True)
    assert "ROUGE-1 ROUGE-2 ROUGE-3 ROUGE-L missing" in text
    assert "3 seeds for outside; one run for pg," in text
    assert "stem:porter+wordnet" in text
    kept = next(row for row in latex.splitlines() if row.startswith("kept & outside"))
    assert kept.count(r"\textbf") >= 4
    # The seeds of `outside` lie too far apart for any difference from it to be significant.
    assert "^{*" not in kept
    shortened = next(row for row in latex.splitlines() if " & kept & " in row)
    assert shortened.count("^{**}") == 5


def test_existing_models_and_files_count_by_their_content(moved):
    Path("kept.pt").rename("other.pt")
    change_plan("kept.pt", "other.pt")
    assert all(states().values())
    shutil.copy(next(Path("runs/models").glob("*/xe/checkpoint_best.pt")), "other.pt")
    Path("3").write_text(Path("3").read_text().upper())
    assert [name for name, done in states().items() if not done] == ["outside", f"kept, {ODD}"]


def test_a_systems_flags_concern_it_alone_and_resampling_seeds_needs_no_new_work(moved):
    change_plan("--max-ngram 3", "--max-ngram 3 --resample-seeds")
    assert all(states().values())
    assert "and the seeds" in cbsum("experiment plan.toml --tables").succeeded().out
    change_plan("--min-len 1", "--min-len 2")
    assert [name for name, done in states().items() if not done] == ["export"]


def test_listing_and_tables_import_no_metric(moved):
    Path("unseen.py").write_text("open('marker', 'w').close()")
    change_plan("studied:", "unseen:")
    assert "outside\timports unseen\n" in cbsum("experiment plan.toml --list").succeeded().out
    assert "this code: unseen" in cbsum("experiment plan.toml --tables").succeeded().err
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"1", "2", "3"', '"1", "./1"', "names a file twice"),
        ('["1", "2", "3"]', "[]", "outside: files names no file"),
        ('"3"]', '"3"]\noutside.seeds = [7, 8]', "outside: seeds has 2 seeds for 3 paths"),
        ('"3"]', '"plan.toml"]', "has 12 summaries and plan.toml has"),
        ('kept.model = "kept.pt"', 'kept.model = "1"', "systems.kept: 1"),
        ('kept.model = "kept.pt"', 'kept.model = "runs"', "neither a checkpoint nor an export"),
        (
            'kept.model = "kept.pt"',
            f'kept.model = "{FIXTURE.parent}/format-1/run/coverage"',
            "another vocabulary",
        ),
        ('--max-len-b 3"', '--bean 3"', "decode: fairseq-generate has no flag --bean"),
        ('--max-len-b 3"', '--path x"', "decode cannot have --path"),
        ('--max-len-b 3"', '--log-file x"', "cannot have --log-file"),
        ("--min-len 1", "--output 1", "summarize: unrecognized arguments: --output"),
        ("--min-len 1", "--beam 0", "summarize: --beam must be"),
        ('summarize = "--min-len 1"', 'decode = "--sampling"', "decode has --sampling, but"),
        ("studied:missing", "studied:absent", "tests.test: cannot load the metric studied:absent"),
        ("--max-ngram 3", "--ignore-empty-summary", "scored on different examples"),
        ("[tests.test]", '[tests.test]\narticles = "plan.toml"', "plan.toml has"),
        ("pg = {", 'pg = { fixed_encoder = "outside",', "outside is not trained"),
    ],
)
def test_a_fault_is_refused_before_any_work(moved, old, new, words):
    change_plan(old, new)
    assert words in cbsum("experiment plan.toml --output new").refusal()
    assert not Path("new").exists()


def test_the_plan_and_the_results_of_format_2_give_their_tables(tmp_path, monkeypatch, measured):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "old"))
    shutil.copytree(FIXTURE.parent / "format-1", "first")
    expected = measured("results/tables.json")
    # Its records do not tell which code their metric had, so a run makes them again.
    for flag in ("--tables", ""):
        printed = cbsum(f"experiment plan.toml --results results {flag}").succeeded().out
        assert ("Version 0.1 made the figures of outside" in printed) == bool(flag)
        assert measured("results/tables.json") == expected
