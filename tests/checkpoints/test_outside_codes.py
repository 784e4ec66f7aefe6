"""`cbsum export --bpe-codes`, for a corpus that sacremoses and subword-nmt made."""

import functools
import io
import itertools
import json
import lzma
from collections import Counter
from pathlib import Path

import pytest
from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE

from commands import PLUGIN, cbsum, fairseq
from fairseq_cbsum import CbsumError, Summarizer, export_model
from fairseq_cbsum.checkpoints import Splitter, load
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.subwords import Subwords, check_codes_fit, learn_codes
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer, pipeline_settings

FIXTURE = Path(__file__).parents[1] / "fixtures/format-4"
TEXT = 'The well-known mayor said: "It\'s AT&T [or not]." Mr. Low-Key left.'
LSTM = (
    "--arch lstm --encoder-embed-dim 4 --decoder-embed-dim 4 --decoder-out-embed-dim 4 "
    "--encoder-hidden-size 4 --decoder-hidden-size 4 --truncate-source"
)
MOSES = MosesTokenizer("en")


def moses(text, hyphens=True, escape=True, lower=False):
    line = MOSES.tokenize(text, hyphens, return_str=True, escape=escape)
    return line.lower() if lower else line


def pipeline(texts, merges, **flags):
    """The codes, and the texts in subwords."""
    lines = [moses(text, **flags) for text in texts]
    codes = learn_codes(Counter(" ".join(lines).split()), merges)
    return codes, list(map(BPE(io.StringIO(codes)).process_line, lines))


@functools.cache
def stories(shared):
    with lzma.open(shared / "data/cnn-raw/valid.jsonl.xz", "rt") as file:
        return [json.loads(line)["article"] for line in itertools.islice(file, 100)]


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ({}, f"{PLUGIN} --arch cbsum_small --embed-dim 8 --criterion cbsum_xe"),
        (
            {"hyphens": False, "escape": False, "lower": True},
            f"{LSTM} -s src -t tgt --tokenizer moses",
        ),
    ],
    ids=["ours", "fairseq's"],
)
def test_an_export_gives_the_tokens_that_the_pipeline_gave(shared, tmp_path, flags, model):
    articles = stories(shared)
    codes, lines = pipeline(articles, 150, **flags)
    (tmp_path / "codes").write_text(codes)
    (tmp_path / "train.src").write_text("".join(f"{x}\n" for x in lines))
    (tmp_path / "train.tgt").write_text("".join(f"{' '.join(x.split()[:9])}\n" for x in lines))
    run = "-s src -t tgt --trainpref train --validpref train --joined-dictionary"
    fairseq("preprocess", run, cwd=tmp_path).succeeded()
    run = f"data-bin {model} --optimizer adam --batch-size 1 --num-workers 0 --max-update 1"
    fairseq("train", f"{run} --disable-validation --save-dir run", cwd=tmp_path).succeeded()
    with pytest.raises(CbsumError, match="--bpe-codes"):
        load(tmp_path / "run")
    cbsum(f"export {tmp_path}/run {tmp_path}/m --bpe-codes {tmp_path}/codes").succeeded()
    splitter = load(tmp_path / "m").splitter()
    assert [" ".join(splitter.article(x).words) for x in articles] == lines
    assert "@@" not in Summarizer.from_pretrained(tmp_path / "m").summarize(TEXT, max_len=9)


@pytest.mark.parametrize("merges", [3, 99])
@pytest.mark.parametrize("flags", list(itertools.product([True, False], repeat=3)), ids=str)
def test_hyphens_escapes_and_case_are_read_from_the_subwords(flags, merges):
    flags = dict(zip(("hyphens", "escape", "lower"), flags, strict=True))
    text = f"'Tis me@x.org, i.e. no. 5, -- don’t... {TEXT}\n\nthen 5,300 x.' 'y &amp; it ended.'"
    codes, (line, _) = pipeline([text, text], merges, **flags)
    settings = pipeline_settings(sorted(set(line.split())), codes, "en")
    assert Splitter(settings, Subwords(codes)).article(text).words == line.split()


@pytest.mark.parametrize("lower", [True, False])
def test_a_summary_comes_back_readable(lower):
    settings = TextSettings(True, lower, "en", "moses-escaped", "", True, True)
    article = list(Tokenizer(settings).tokens(TEXT))
    copied = Detokenizer(settings, article, ()).sentences(moses(TEXT, lower=lower).split())
    assert " ".join(copied) == TEXT
    own = 'A far-off town\'s "up-to-date" map & pen.'
    assert Detokenizer(settings, article, ()).sentences(moses(own, lower=lower).split()) == [own]


def test_other_codes_are_refused(shared):
    articles = stories(shared)[:10]
    codes, lines = pipeline(articles, 200)
    counts = Counter(" ".join(lines).split())
    check_codes_fit(codes, counts, "codes")
    check_codes_fit(codes, dict(counts.most_common(100)), "codes")
    lines = codes.splitlines(keepends=True)
    wrong = [
        pipeline(articles, 300)[0],
        pipeline(articles, 200, lower=True)[0],
        "".join(lines[:190]),
    ]
    for other in wrong:
        with pytest.raises(CbsumError, match="codes: not the codes of this model's corpus"):
            check_codes_fit(other, counts, "codes")


def test_a_model_that_split_its_own_words_takes_no_codes(tmp_path):
    model = FIXTURE.with_name("export-1") / "model"
    with pytest.raises(CbsumError, match="leave it out"):
        export_model(model, tmp_path / "m", bpe_codes=model / "bpe.codes")
    with pytest.raises(CbsumError, match="gone: no such file"):
        export_model(model, tmp_path / "m", bpe_codes="gone")


@pytest.mark.parametrize("name", ["model", "checkpoint.pt"])
def test_format_4_gives_the_tokens_and_summaries_of_its_release(name):
    """The export is of such a pipeline. The checkpoint is fine-tuned from it on `data`."""
    expected = json.loads((FIXTURE / "expected.json").read_text())
    assert load(FIXTURE / name).splitter().article(TEXT).words == expected["tokens"].split()
    assert Summarizer.from_pretrained(FIXTURE / name).summarize(TEXT) == expected[name]


def test_a_data_folder_of_format_4_passes_the_pipeline_on(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"article": TEXT, "summary": TEXT}))
    run = f"preprocess --test {tmp_path}/a.jsonl --vocab {FIXTURE}/data --destdir {tmp_path}/d"
    cbsum(run).succeeded()
    name = "test.article-summary.article.bin"
    assert (tmp_path / "d" / name).read_bytes() == (FIXTURE / "data" / name).read_bytes()
    assert json.loads((tmp_path / "d/cbsum.json").read_text())["text"]["split_hyphens"]
