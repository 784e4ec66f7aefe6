"""What other toolkits write scores as the same summaries in a clean file do."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scoring_helpers import as_json, cbsum, f1, refusal, write

from fairseq_cbsum import analysis
from fairseq_cbsum.io.files import Line
from fairseq_cbsum.io.summaries import parse_generate_output
from fairseq_cbsum.metrics import compare, score
from fairseq_cbsum.text.markup import without_markup

PERFECT = [100, 100, 100]
WORDS = "ant bee cod doe eel fox gnu hen imp jay kid lynx".split()  # noqa: SIM905
TEXTS = [f"the {word} sleeps {'on ' * n}." for n, word in enumerate(WORDS)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "clean", *TEXTS)
    return tmp_path


@pytest.mark.parametrize(
    "shape",
    [
        "{}<q>{}",
        "\x1b[32m{} .\x1b[0m {} .",
        "{} <q> {}<q>",
        "{} .<n>{} .",
        "{}. <N> {}.",
        "{} [X_SEP] {}",
        "{} NEWLINE_CHAR NEWLINE_CHAR {}",
        "<S> {} </S> <S> {} </S>",
        "<T>{}</T><T>{}</T>",
        "{} </s> {} </s>",
        "<pad> {}.<n>{}.</s><pad><pad>",
        "</s><s>{} . {} .</s>",
        "<s> {} . {} . </s>",
        "[CLS] {} . {} . [SEP] [PAD] [PAD]",
        "[CLS] {} [SEP] {} [SEP]",
        "[unused0] {} [unused2] {} [unused1]",
        "{} . {} .<|im_end|><|endoftext|>",
        "b'{} . {} .'",
        r"b'{}\n{}'",
        r"{}\n{}",
        "tf.Tensor(b'{} . {} .', shape=(), dtype=string)",
    ],
)
@pytest.mark.parametrize("as_record", [False, True])
def test_marks_between_sentences(here, shape, as_record):
    def file(name, *sentences):
        text = shape.format(*sentences)
        return write(here / name, {"summary": text} if as_record else text)

    marked, whole = (
        file("h", "owls hoot", "the mill burned"),
        write(here / "r", "the mill burned , owls hoot"),
    )
    assert (
        f1(as_json("score", marked, whole))[::2]
        == f1(as_json("score", whole, marked))[::2]
        == [100, 100]
    )
    twice = as_json("analyze", "repetition", file("twice", "owls hoot", "owls hoot"))
    assert twice["systems"][0]["repeated_sentences"]["score"] == 50


def test_one_stray_mark_changes_no_other_summary():
    found = score(["a list<N> of", "d e . a b ."], ["x", "a b . d e ."])
    assert found.per_example["rougeL_f"].tolist() == [0, 100]


def test_a_quotation_in_html_is_text():
    assert score(["a <q>b</q>"], ["a q b q"]).scores["rouge2_f"].value == 100


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Ann &apos;s &quot; well @-@ known &quot; B &amp; B &#91; shut &#93;", "Moses"),
        ("Ann&#39;s &quot;well-known&quot; B &amp; B [shut]", "Moses"),
        ('A@@ nn\'s "well-kno@@ wn" B & B [sh@@ ut]', "subwords"),
        ('▁A nn \' s ▁" well - known " ▁B ▁& ▁B ▁[ sh ut ]', "subwords"),
        ('A ##nn\'s "well-kno ##wn" B & B [sh ##ut]', "subwords"),
        ('A nn \'s Ġ" well - known " ĠB Ġ& ĠB Ġ[ sh ut ]', "subwords"),
        ('A nn\'s</w> "well-kno wn"</w> B</w> &</w> B</w> [sh ut]</w>', "subwords"),
    ],
)
def test_escapes_and_subwords_are_undone_with_a_note(here, text, note):
    ours = write(here / "gen.out", f"H-0\t-1\t{text}")
    plain = write(here / "plain", 'Ann\'s "well-known" B & B [shut]')
    assert f1(as_json("score", ours, plain)) == PERFECT
    assert note in cbsum("score", ours, plain).err
    encoded = write(here / "encoded", text)
    for summary, article in (ours, plain), (plain, encoded):
        found = as_json("analyze", "abstraction", summary, "--articles", article)
        assert found["systems"][0]["novel_4grams"]["score"] == 0


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ('"Tom &amp; Jerry" is on', "Tom & Jerry is on"),
        (r"b'caf\xc3\xa9 ferm\xc3\xa9'", "café fermé"),
        ("en_XX ▁caf <0xC3> <0xA9> ▁fermé </s>", "café fermé"),
        ("caf Ã© Ġferm Ã©", "café fermé"),
        ("['▁The', '▁ow', 'l', '</s>']", "The owl"),
        ("an owl -lrb- grey -rrb-", "an owl (grey)"),
        ("an owl (grey)", "an owl -lrb- grey -rrb-"),
    ],
)
def test_a_text_scores_as_its_plain_form(text, plain):
    assert score([text], [plain]).scores["rouge2_f"].value == 100


@pytest.mark.parametrize(
    "text",
    ["Ġanni wasal f'Ġunju u ħareġ mid-dar", r"the rate $\nu$ falls", "b's rise [sic] is #1 <3"],
)
def test_text_that_looks_like_markup_stays(text):
    assert without_markup([text]) == ([text], [])


def test_the_preset_takes_texts_as_files2rouge_does(here):
    files = write(here / "h", "a b<q>c d"), write(here / "r", "a b c d"), "--preset=files2rouge"
    assert as_json("score", *files)["rouge1"]["r"] == 50
    assert 'ignores a sentence from "<"' in cbsum("score", *files).err
    assert "markup as words" in refusal("score", write(here / "h", "a@@ b c d"), *files[1:])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["T-0\t1\nH-0\t-1\t26 32 13", "T-1\t1\nH-1\t-1\t11 <unk> 29 13"], "--bpe gpt2"),
        (["[0, 133, 2335, 2]", "[0, 83, 4758, 2]"], "ids of tokens"),
        (["tensor([0, 133, 2], device='cuda:0')", "tensor([[0, 83, 2]])"], "ids of tokens"),
        (["b'an owl hoo", "b'a bat fl"], "printed bytes"),
        (["[{'summary_text': 'an owl'}]"], "printed bytes or objects"),
        (["-0.25\tan owl", "-0.5\ta bat"], "an id or a score and a tab"),
    ],
)
@pytest.mark.parametrize("command", ["score h h", "compare h h", "analyze repetition h"])
def test_what_cannot_be_undone_is_refused(here, lines, cause, command):
    write(here / "h", *lines)
    assert cause in refusal(*command.split())


NBEST = [
    line
    for n in range(3)
    for line in (
        f"S-{n}\tarticle",
        *(
            f"{kind}-{n}\t{x}\t{kind} {x}"
            for x in ("-9e-02", "-0.5", "-10.25", "-inf")
            for kind in "HD"
        ),
    )
]


@given(st.permutations(NBEST))
def test_the_best_hypothesis_is_taken_in_any_order_of_lines(lines):
    found = parse_generate_output("out", map(Line, range(len(lines)), lines), targets=False)
    assert [line.text for line in found.values()] == ["D -9e-02"] * 3


def test_sorted_hypotheses_alone_are_read_and_two_runs_are_not(here):
    lines = [line for line in NBEST if line[0] == "H"]
    best = write(here / "best", *["H -9e-02"] * 3)
    assert f1(as_json("score", write(here / "sorted", *sorted(lines)), best)) == PERFECT
    assert "more than one run" in refusal("score", write(here / "two", *lines, *lines), best)


def test_a_results_path_is_read_as_its_one_output(here):
    lines = [f"T-{n}\t{x}\nH-{n}\t-1\t{x}" for n, x in enumerate(TEXTS)]
    write(here / "results/generate-valid.txt", *reversed(lines))
    write(here / "results/settings.json", {"beam": 4})
    assert (
        f1(as_json("score", "results", "clean"))
        == f1(as_json("score", "clean", "results"))
        == PERFECT
    )
    write(here / "results/generate-test.txt", *lines)
    assert "give one of them" in refusal("score", "results", "clean")
    write(here / "other/run.log", *lines)
    assert "run.log: is the output of fairseq" in refusal("score", "other", "clean")


def test_an_empty_reference_beside_a_real_one_is_missing(here):
    for n, text in enumerate(TEXTS):
        write(here / f"gold/ref.A.{n}.txt", text if n % 3 else " ")
        write(here / f"gold/ref.B.{n}.txt", "" if n % 3 else text)
    records = write(here / "gold.jsonl", *({"references": ["", text, None]} for text in TEXTS))
    for references in "gold", records:
        scores = as_json("score", "clean", references)
        assert f1(scores) == PERFECT
        assert "|refs:1|" in scores["signature"]
        assert "no words" not in cbsum("score", "clean", references).err
    assert score(["a", "a"], [["", ""], ["a", ""]]).scores["rouge1_f"].value == 50


@pytest.mark.parametrize("name", ["{}.json", "part-{}-of-12.jsonl", "{}_v2.json", "{:04}.dec"])
def test_numbered_files_are_in_the_order_of_their_numbers(here, name):
    for n, text in enumerate(TEXTS):
        write(here / "ours" / name.format(n), {"summary": text} if "json" in name else text)
        write(here / f"gold/{n:06}_reference.txt", text)
    by_id = write(here / "ids.jsonl", *[{"id": n, "summary": x} for n, x in enumerate(TEXTS)][::-1])
    for references in "clean", "gold", by_id:
        assert f1(as_json("score", "ours", references)) == PERFECT
    (here / "ours" / name.format(3)).rename(here / "ours" / name.format(12))
    assert "the ids differ" in refusal("score", "ours", "gold")


def test_numbered_shards_and_texts_without_matching_ids(here):
    for n in range(6):
        write(here / f"shards/{5 * n}.jsonl", *({"summary": x} for x in TEXTS[2 * n : 2 * n + 2]))
    for n, text in enumerate(TEXTS):
        write(here / f"texts/doc{n}_v2.txt", text)
        write(here / f"records/{n}.json", {"summary": text})
    named = write(
        here / "named", *({"id": w, "summary": x} for w, x in zip(WORDS, TEXTS, strict=True))
    )
    for files in ("shards", "clean"), ("texts", "clean"), ("records", named):
        assert f1(as_json("score", *files)) == PERFECT
    assert "read by its files' numbers" in cbsum("score", "shards", "clean").err
    assert "records: paired by position" in cbsum("score", "records", named).err


def test_ids_that_differ_only_in_zeros_stay_apart():
    texts = {"7": "a b", "07": "c d"}
    assert score(dict(reversed(texts.items())), texts).scores["rouge2_f"].value == 100


def test_ducs_references_are_prose(here):
    summary = '<SUM TYPE="PERDOC"\n DOCREF="AP1-{}">\nMr. Lee sold the\nmill. Owls hoot.\n</SUM>'
    references = write(here / "perdocs", summary.format(1), summary.format(2))
    ours = write(
        here / "h",
        *({"id": f"AP1-{n}", "summary": "Owls hoot, Mr. Lee sold the mill."} for n in (2, 1)),
    )
    assert as_json("score", ours, references)["rougeL"]["f"] == 100
    assert "warning" not in cbsum("score", ours, references).err


@pytest.mark.parametrize("joiner", ["\u200c", "\u200d", "\xad"])
def test_a_joiner_does_not_split_a_word(here, joiner):
    ours = write(here / "h", f"نمی{joiner}دانم")
    other, same = write(here / "other", f"نمی{joiner}خواهم"), write(here / "same", "نمیدانم")
    assert as_json("score", ours, other, "--unicode")["rouge1"]["f"] == 0
    assert as_json("score", ours, same, "--unicode")["rouge1"]["f"] == 100


@pytest.mark.parametrize("field", ["generated_summary", "model_output", "pred"])
def test_the_references_are_never_taken_for_the_hypotheses_beside_them(here, field):
    both = write(here / "both", *({"summary": text, field: "all is wrong here"} for text in TEXTS))
    assert f'"summary" or "{field}"' in refusal("score", both, both)
    notes = cbsum("score", both, both, "--hypothesis-field", field).err
    assert f'took "{field}" as the hypothesis' in notes
    assert 'took "summary" as the reference' in notes


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TEXTS, indent=1),
        json.dumps([{"src": [["x", "."]], "tgt": [text.split()]} for text in TEXTS]),
        json.dumps([{"document": "x", "target": text, "references": []} for text in TEXTS]),
    ],
    ids=["strings", "PreSumm", "GEM"],
)
def test_json_of_other_toolkits(here, content):
    file = write(here / "test.json", content)
    assert f1(as_json("score", "clean", file)) == f1(as_json("score", file, "clean")) == PERFECT


def test_presumms_sentences_are_one_reference(here):
    file = write(here / "test.json", json.dumps([{"tgt": [["owls", "hoot"], ["bats", "fly"]]}]))
    assert f1(as_json("score", write(here / "h", "bats fly<q>owls hoot"), file))[::2] == [100, 100]


@settings(max_examples=8, deadline=None)
@given(st.lists(st.permutations(range(len(TEXTS))), min_size=4, max_size=4))
def test_shuffling_a_file_with_ids_never_changes_a_score(tmp_path_factory, orders):
    folder, rng = tmp_path_factory.mktemp("shuffled"), random.Random(0)
    columns = [[" ".join(rng.choices(WORDS, k=12)) for _ in TEXTS] for _ in range(4)]

    def results(orders):
        ours, theirs, articles, references = (
            write(
                folder / str(n),
                *({"id": WORDS[i], "text": texts[i], "summary": texts[i]} for i in order),
            )
            for n, (texts, order) in enumerate(zip(columns, orders, strict=True))
        )
        systems = {"ours": ours, "theirs": theirs}
        report = analysis.make_report(systems, articles, references)
        comparisons = [
            compare(systems, references),
            analysis.analyze_abstraction(systems, articles),
        ]
        comparisons += [report.scores, report.abstraction, report.repetition]
        values = [x.score for one in comparisons for y in one.results.values() for x in y.values()]
        return [x.value for x in (*values, *score(ours, references).scores.values())]

    assert results(orders) == pytest.approx(results([range(len(TEXTS))] * 4))


def test_systems_with_ids_beside_references_without(here):
    records = [{"id": word, "summary": text} for word, text in zip(WORDS, TEXTS, strict=True)]
    write(here / "first", *records)
    write(here / "shuffled", *reversed(records))
    write(here / "own", *({"id": n, "summary": text} for n, text in enumerate(TEXTS)))
    command = "compare", "clean", "first", "shuffled", "own"
    assert [x["rouge2"]["score"] for x in as_json(*command)["systems"]] == PERFECT
    notes = cbsum(*command).err
    for name in "first", "own":
        assert f"{name}: paired by position, since clean does not have its ids" in notes
    assert "shuffled: put in the order of first" in notes


@pytest.mark.parametrize("name", ["gem_id", "idx", "docId", "Article ID"])
def test_ids_under_another_name_pair_the_records(here, name):
    records = [{name: 7 * i, "topic_id": i % 2, "summary": text} for i, text in enumerate(TEXTS)]
    write(here / "references.jsonl", *map(json.dumps, records))
    write(here / "system.jsonl", *map(json.dumps, reversed(records)))
    assert f1(as_json("score", "system.jsonl", "references.jsonl")) == PERFECT
    assert (
        "put in the order of references" in cbsum("score", "system.jsonl", "references.jsonl").err
    )
