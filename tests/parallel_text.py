"""The made-up news as the stock fairseq-preprocess takes it."""

from commands import fairseq, read_records

SPLITS = ("train", "valid", "test")


def write_parallel(corpus, folder, encode=str):
    for split in SPLITS:
        records = read_records(corpus / f"{split}.jsonl")
        for side, field in (("src", "article"), ("tgt", "summary")):
            texts = (record[field].replace(".", " .").replace("\n", " ") for record in records)
            (folder / f"{split}.{side}").write_text("".join(encode(text) + "\n" for text in texts))


def preprocess(folder, flags="--joined-dictionary"):
    prefixes = " ".join(f"--{split}pref {folder}/{split}" for split in SPLITS)
    fairseq("preprocess", f"-s src -t tgt {prefixes} --destdir {folder}/bin {flags}").succeeded()
    return folder / "bin"
