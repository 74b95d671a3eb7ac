"""Hugging Face models of a few thousand weights, with a vocabulary of words."""

import pytest
import torch

transformers = pytest.importorskip("transformers", reason="It needs the llm extra.")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["</s>", "<unk>", *(f"▁{word}" for word in ("a", "good", "bad", "it", "was", "so", "user", "assistant"))]
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content | trim }} </s> {% endfor %}assistant"


def tokenizer(chat=False, words=WORDS):
    """It has no token for padding or for the start, and drops the space before the first word that it decodes."""
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    splits = tokenizers.pre_tokenizers
    core.pre_tokenizer = splits.Sequence([splits.WhitespaceSplit(), splits.Metaspace()])
    core.decoder = tokenizers.decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", chat_template=TEMPLATE if chat else None
    )


def model(kind="gpt2", auto="AutoModelForCausalLM", seed=0, **options):
    torch.manual_seed(seed)
    shape = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape |= {"max_position_embeddings": 24, "bos_token_id": None, "eos_token_id": 0, "initializer_range": 0.2}
    shape |= {"intermediate_size": 16, "attention_dropout": 0.3} if kind == "llama" else {}
    return getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **shape | options))


def saved(folder, chat=False, **options):
    model(**options).save_pretrained(folder)
    tokenizer(chat).save_pretrained(folder)
    return folder


def goodness(texts):
    return [(text.count("good") - text.count("bad")) / 4 for text in texts]
