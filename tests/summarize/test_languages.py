"""From raw text to raw summaries, with the text settings that a model was trained with."""

import random
import re

import pytest

from commands import cbsum, generate, train, write_records
from corpus_files import stored
from fairseq_cbsum import Summarizer

MODEL = (
    "--arch cbsum_small --embed-dim 24 --encoder-dim 24 --decoder-dim 32 --attention-dim 24 "
    "--output-dim 24 --dropout 0"
)
# The flags of preprocess and of train, the parts of names, an article, and its summary.
CORPORA = {
    "de": (
        "--lowercase",
        "--vocab-size 24",
        ["bä", "ko", "lü", "mi", "ßa", "tö", "wu", "re"],
        "Am 3. Mai stieg der Fluss {a}. Dr. Öz sah, dass {b} unter Wasser stand.",
        "Der Fluss {a} stieg am 3. Mai. Wasser in {b}.",
    ),
    "ru": (
        "--lowercase --bpe 75",
        "",
        ["ба", "ко", "лю", "ми", "жё", "ты", "ву", "ре"],
        "Река «{a}» поднялась утром. Жители города {b} уехали.",
        "Поднялась река «{a}». Уехали жители {b}.",
    ),
    "zh": (
        "",
        "",
        "安北川东峰谷海江林宁",
        "昨天{a}河水位上涨。随后，{b}镇的居民撤离了。",
        "{a}河上涨！{b}镇撤离。",
    ),
}


@pytest.mark.parametrize("lang", CORPORA)
def test_a_language_end_to_end(tmp_path, lang):
    text_flags, model_flags, parts, article, summary = CORPORA[lang]
    rng = random.Random(1)

    def record():
        names = {key: "".join(rng.sample(parts, 3)).title() for key in "ab"}
        return {"article": article.format(**names), "summary": summary.format(**names)}

    path = write_records(tmp_path / "all.jsonl", [record() for _ in range(420)])
    data, model = tmp_path / "data", tmp_path / "model"
    flags = f"--split 96/2/2 --lang {lang} {text_flags} --destdir {data}"
    cbsum(f"preprocess --train {path} {flags}").succeeded()
    flags = f"{model_flags} --max-update 200 --clip-norm 2 --gamma 0.2 --validate-interval 9"
    flags += """ --save-interval 9 --eval-rouge --eval-rouge-args '{"max_len_b": 30}'"""
    valid = train(data, model, flags, MODEL).succeeded().logged("valid")[-1]
    assert valid["rougeL"] > 85
    scored = generate(data, model / "checkpoint_last.pt", "--scoring rouge --max-len-b 30")
    assert re.search(r"ROUGE-L = (8[5-9]|9\d|100)\..*stem:none\|words:unicode", scored.out)
    assert "@@" not in "".join(scored.texts("D"))

    cbsum(f"export {model} {tmp_path}/export").succeeded()
    new = [record() for _ in range(10)]
    found = Summarizer.from_pretrained(tmp_path / "export").summarize(x["article"] for x in new)
    assert sum(text == x["summary"] for text, x in zip(found, new, strict=True)) >= 7, found

    # fairseq-interactive cuts raw text as the data folder has it.
    write_records(tmp_path / "new", new[:1])
    cbsum(f"preprocess --test {tmp_path}/new --vocab {data} --destdir {tmp_path}/d").succeeded()
    typed = new[0]["article"] + "\n"
    shown = generate(
        data, model / "checkpoint_last.pt", "--max-len-b 2", "interactive", stdin=typed
    )
    assert shown.texts("S") == stored(tmp_path / "d", "test")[0]
