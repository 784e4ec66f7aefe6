"""With no flag, a score is right or the command is refused."""

import csv

import pytest
from scoring_helpers import as_json, f1, refusal, write

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics import Rouge, Seeds, Settings, compare, score

PERFECT = [100, 100, 100]
GOLD = ["The mill burned down.", "Owls hoot at night.", "A ferry sank in the bay."]
OURS = ["Fire hit a mill.", "Birds are loud.", "One boat is lost."]
FORMATS = ["jsonl", "csv", "parquet"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def table(path, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pytest.importorskip("pyarrow").table(columns), path)
    elif path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([columns, *(row.values() for row in rows)])
    else:
        write(path, *rows)
    return path


@pytest.mark.parametrize(
    ("reference", "summary", "recall"),
    [
        ("Река замёрзла в 2010", "Цены выросли за 2010", 25),
        ("Το πλοίο έφυγε χθες", "το τρένο έφυγε νωρίς", 50),
        ("وصل القطار صباح اليوم", "وصل الوزير مساء أمس", 25),
        ("河水很冷", "河边很美", 50),
        ("ねこがいる", "いぬがいた", 40),
        ("แมวดำ", "แกง", 100 / 6),
        ("Die Bären mögen Honig", "Die Büren mägen Honig", 50),
        ("Żółw zjadł małą sałatę", "Żółw zjadł miłą sałatę", 75),
        ("Tôi đi chợ sớm", "Tôi đi chờ sớm", 75),
    ],
)
def test_the_alphabet_is_that_of_the_references(reference, summary, recall):
    found = score([summary], [reference])
    assert found.scores["rouge1_r"].value == pytest.approx(recall, abs=0.01)
    assert "stem:none|words:unicode" in found.signature
    assert 100 * Rouge().score(summary, reference).rouge1.r == pytest.approx(recall, abs=0.01)


def test_english_keeps_the_scripts_alphabet_whatever_a_system_writes():
    references = ["The café sold cakes for £5.", "Zoë’s choir won."]
    found = compare({"ru": ["Кафе", "Хор"], "en": ["the caf sells cake for 5", "x"]}, references)
    assert "stem:porter+wordnet|words:ascii" in found.signature
    assert found.results["en"]["rouge2"].score.value == 50


def test_one_reference_in_another_script_among_english_ones_is_scored():
    texts = [*GOLD * 10, "Река замёрзла"]
    found = score(texts, texts)
    assert found.scores["rouge1_f"].value == 100
    assert "stem:porter+wordnet|words:unicode" in found.signature


@pytest.mark.parametrize("flag", ["--engine=perl", "--preset=files2rouge", "--metrics=meteor"])
def test_programs_for_english_refuse_other_references(here, flag):
    file = write(here / "h", "Река замёрзла")
    assert "h: " in refusal("score", file, file, flag)
    assert f1(as_json("score", file, file, "--no-unicode")) == [0, 0, 0]


@pytest.mark.parametrize(
    "sentences", [GOLD, ["河水很冷。", "我们回家了。"], ["Run far!", "Who won?"]]
)
@pytest.mark.parametrize("others", [[], ["One more."] * 9, ["First line.\nSecond line."] * 9])
def test_a_record_has_the_sentences_of_a_line(here, sentences, others):
    space = " " if sentences[0].isascii() else ""
    ours, theirs = space.join(sentences[::-1]), space.join(sentences)
    records = table(here / "h.jsonl", summary=[ours, *others])
    lines = write(here / "r.txt", theirs, *(text.replace("\n", " ") for text in others))
    for references in lines, table(here / "r.csv", summary=[theirs, *others]):
        found = as_json("score", records, references)
        assert found["rougeL"]["f"] == 100
        assert "prose/" in found["signature"]


def test_paragraphs_are_split_and_a_sentence_a_line_is_trusted():
    paragraphs = f"{GOLD[2]} {GOLD[1]}\n\n{GOLD[0]}"
    assert score([paragraphs], [" ".join(GOLD)]).scores["rougeL_f"].value == 100
    marked = "\n".join([*GOLD, *OURS, "Panic! At the Disco played."])
    assert "sentences:lines/lines" in score([marked], [marked]).signature


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["doc_id", "id"])
def test_ids_pair_the_records_of_every_format(here, suffix, name):
    gold = table(here / f"r.{suffix}", idx=[0, 1, 2], doc_id=[*"abc"], summary=GOLD)
    ours = table(here / f"h.{suffix}", idx=[0, 1, 2], **{name: [*"cba"]}, summary=GOLD[::-1])
    assert f1(as_json("score", ours, gold)) == PERFECT


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("ids", "cause"), [("cBa", "'B'"), ("abd", "'d'"), ("cca", "doc_id")])
def test_ids_that_partly_differ_are_refused(here, suffix, ids, cause):
    gold = table(here / f"r.{suffix}", doc_id=[*"abc"], summary=GOLD)
    assert cause in refusal("score", table(here / "h.jsonl", doc_id=[*ids], summary=GOLD), gold)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("theirs", "ours", "values"),
    [
        ("doc_id", "doc_id", "abc"),
        ("pmid", "pmid", [31, 7, 12]),
        ("article", "input", [text * 9 for text in OURS]),
    ],
)
@pytest.mark.parametrize("rows", [{}, {"id": [0, 1, 2]}])
def test_any_shared_unique_column_pairs_the_records(here, suffix, theirs, ours, values, rows):
    gold = table(here / f"r.{suffix}", **rows, **{theirs: [*values]}, summary=GOLD)
    ours = table(here / "h.jsonl", **rows, **{ours: [*values][::-1]}, prediction=GOLD[::-1])
    assert f1(as_json("score", ours, gold)) == PERFECT


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_so_does_a_nested_one(here, suffix):
    meta = [{"id": number} for number in range(3)]
    ours = table(here / f"h.{suffix}", meta=meta[::-1], prediction=GOLD[::-1])
    assert f1(as_json("score", ours, table(here / "r.jsonl", meta=meta, summary=GOLD))) == PERFECT


@pytest.mark.parametrize(
    "columns", [{"url": [*"bax"]}, {"url": [*"cba"], "key": [*"def"]}, {"idx": [2, 0, 1]}]
)
def test_another_order_that_cannot_be_undone_is_refused(here, columns):
    gold = table(here / "r.jsonl", url=[*"abc"], key=[*"def"], summary=GOLD)
    assert "order" in refusal("score", table(here / "h.jsonl", **columns, prediction=GOLD), gold)


def test_counts_and_shuffled_summaries_pair_nothing(here):
    gold = table(here / "r.jsonl", words=[4, 5, 6], summary=GOLD)
    ours = table(here / "h.jsonl", words=[6, 5, 3], rank=[6, 5, 4], prediction=GOLD[::-1])
    assert f1(as_json("score", ours, gold))[1] == pytest.approx(100 / 3, abs=0.01)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("value", [None, "", "I cannot help.", [0, 5, 2]])
def test_nor_is_a_gold_summary_scored_beside_a_failed_output(here, suffix, value):
    ours = table(here / f"h.{suffix}", summary=GOLD, response=[value] * 3)
    for gold in ours, write(here / "r", *GOLD):
        assert '"response"' in refusal("score", ours, gold)


def test_labels_are_no_output(here):
    gold = table(here / "r.jsonl", summary=GOLD, licence=["CC BY"] * 3, remark=[None] * 3)
    assert f1(as_json("score", gold, gold)) == PERFECT
    ours = table(here / "h.jsonl", summary=OURS, finish_reason=["max tokens", "a stop", "a stop"])
    assert f1(as_json("score", ours, gold)) == f1(as_json("score", write(here / "h", *OURS), gold))


@pytest.mark.parametrize(
    "shape",
    [
        "__en__ {}</s>",
        "eng_Latn {}",
        "[INST] Be brief. [/INST] {}",
        "<think>Let me see.</think> {}",
        "<start> {} <end>",
        "_START_ <go>{}<br>_END_",
    ],
)
def test_a_models_tags_are_no_words(shape):
    assert score(map(shape.format, GOLD), GOLD).scores["rouge1_f"].value == 100


def test_a_tag_that_a_reference_has_is_a_word_and_floats_are_ids():
    assert score(["[FIX] a", "[FIX] b"], ["[FIX] a", "c b"]).scores["rouge1_p"].value == 75
    with pytest.raises(CbsumError, match="ids of tokens"):
        score(["0.0 133.0 2.0"], GOLD[:1])


def test_a_turkish_capital_matches_its_small_letter():
    assert score(["İzmir ılık"], ["izmir ılık"]).scores["rouge2_f"].value == 100


def test_an_interval_stays_within_the_measures_range():
    found = compare({"ours": Seeds(GOLD, OURS)}, GOLD)
    assert found.results["ours"]["rouge1"].score[1:] == (0, 100)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-32"])
@pytest.mark.parametrize("padding", [0, 2])
def test_the_given_encoding_is_not_forced_on_a_file_in_unicode(here, encoding, padding):
    text = f"a b{' ' * 40_000}\n" * padding + "ogród w środę"
    (here / "h").write_bytes(text.encode("cp1250"))
    (here / "r").write_bytes(text.encode(encoding))
    assert f1(as_json("score", "h", "r", "--encoding=cp1250")) == PERFECT


def test_systems_whose_ids_partly_differ_are_refused_beside_plain_references():
    systems = {ids: dict(zip(ids, GOLD, strict=True)) for ids in ("abc", "cBa")}
    with pytest.raises(CbsumError, match="the ids differ"):
        compare(systems, GOLD)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["response", "bart", "text", "story"])
def test_a_gold_summary_is_never_taken_for_the_hypothesis(here, suffix, name):
    ours = table(here / f"h.{suffix}", summary=[text.lower() for text in GOLD], **{name: OURS})
    gold = write(here / "r", *GOLD)
    assert f'"{name}"' in refusal("score", ours, gold)
    named = as_json("score", ours, gold, "--hypothesis-field", name)
    assert f1(named) == f1(as_json("score", write(here / "h", *OURS), gold))


def test_a_nested_answer_is_seen_without_references(here):
    answers = [{"choices": [{"message": {"content": text}}]} for text in OURS]
    ours = table(here / "h.jsonl", summary=GOLD, reply=answers)
    assert "reply.choices.0.message.content" in refusal("analyze", "repetition", ours)


def test_a_systems_summary_may_stand_beside_its_input(here):
    columns = {"article": GOLD, "prompt": GOLD, "title": GOLD, "run": ["the big one"] * 3}
    ours, gold = table(here / "h.jsonl", summary=OURS, **columns), write(here / "r", *GOLD)
    assert f1(as_json("score", ours, gold)) == f1(as_json("score", write(here / "h", *OURS), gold))


def test_a_test_set_without_its_references_is_refused(here):
    hidden = table(here / "r.csv", id=[1, 2, 3], summary=[""] * 3)
    assert "references are blank" in refusal("score", write(here / "h", *OURS), hidden)


def test_fairseqs_scorer_and_the_reward_agree_with_the_command():
    from fairseq_cbsum.plugin.scoring import Evaluator

    ours, theirs = ["▁Die ▁Bü ren ▁mögen ▁Hon ig"], ["Die Bären mögen Honig"]
    (found,) = Evaluator(str, theirs).score(ours, theirs)
    assert 100 * found.rouge1.f == score(ours, theirs).scores["rouge1_f"].value == 75
    with pytest.raises(CbsumError, match="--bpe gpt2"):
        Evaluator(str, ["464 3290 318 13"])


def test_metrics_are_checked_without_any_text(here, monkeypatch):
    monkeypatch.setenv("PATH", str(here))
    Settings(metrics="rouge,no_such:metric").check_programs()
    with pytest.raises(CbsumError, match=r"java|pycocoevalcap"):
        Settings(metrics="meteor").check_programs()
    with pytest.raises(CbsumError, match="no_such"):
        Settings(metrics="no_such:metric").load_metrics()
