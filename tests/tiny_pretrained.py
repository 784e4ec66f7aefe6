"""Tiny models of `transformers`, with their tokenizers."""

import torch
import transformers

from commands import read_records

PREFIX = "sum up: "
# Each family has its control symbols at other ids, and puts other ones around a text.
TOKENIZERS = {
    "t5": (["<pad>", "</s>", "<unk>", "<mask>"], "$A </s>"),
    "bart": (["<s>", "<pad>", "</s>", "<unk>"], "<s> $A </s>"),
    "pegasus": (["<pad>", "</s>", "<mask>", "<spare>", "<other>", "<unk>"], "$A </s>"),
}


def save_tokenizer(family, texts, folder):
    from tokenizers import ByteLevelBPETokenizer, processors

    (symbols, template), bpe = TOKENIZERS[family], ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, 320, special_tokens=symbols, show_progress=False)
    ids = [(symbol, index) for index, symbol in enumerate(symbols)]
    bpe.post_processor = processors.TemplateProcessing(template, special_tokens=ids)
    roles = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    named = {f"{role}_token": symbol for role, symbol in roles.items() if symbol in symbols}
    bpe.save(str(folder / "tokenizer.json"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), model_max_length=64, **named
    ).save_pretrained(folder)


def config_of(family):
    if family == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
        tasks = {"summarization": {"prefix": PREFIX}}
        return transformers.T5Config(
            vocab_size=328, decoder_start_token_id=0, task_specific_params=tasks, **sizes
        )
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
    }
    kind = transformers.BartConfig if family == "bart" else transformers.PegasusConfig
    return kind(vocab_size=320, d_model=16, max_position_embeddings=64, **sizes)


def save_model(family, corpus, folder):
    """Its weights are large enough for each to matter."""
    texts = [record["article"] for record in read_records(corpus / "valid.jsonl")]
    save_tokenizer(family, texts, folder)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config_of(family))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder
