"""Models and tokenizers that differ from GPT-2's and Llama's, or are damaged."""

from pathlib import Path

import pytest
import torch

from ding_like.llm import DPO, ClassifierScorer, DPOStep, HFProblem, Sampling
from ding_like.llm.hf import causal_lm
from ding_like.utils import ConfigError
from tests.llm import tiny
from tests.llm.test_hf import CONTEXTS, CONTINUATIONS, SHORT, disturb, ids_of, one_by_one, problem_of

SHAPES = {
    "rwkv": {"num_hidden_layers": 2},  # It ignores the attention mask.
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16, "init_std": 0.2},
    "gpt_neo": {"attention_types": [[["global"], 1]]},  # Its causal mask is no wider than its positions.
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 8, "init_std": 0.2},
    "bloom": {},
}


def watched(model):
    """Return a list that gets the ids of each pass."""
    passes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].tolist()))
    return passes


@pytest.mark.parametrize("kind", SHAPES)
def test_a_batch_gives_what_each_text_gives_alone(kind):
    options = SHORT | {"sampling": Sampling(5, top_k=1), "device": "cpu"}
    disturb(problem := HFProblem(tiny.model(kind, **SHAPES[kind]), tokenizer=tiny.tokenizer(), **options))
    # Lined up, the last two would take 19 + 20 of the 24 places.
    for texts in ((CONTEXTS, CONTINUATIONS), (["so " * 19, "a"], [" good", " it was" * 10])):
        mask, rows = problem.continuation_mask(*texts), list(zip(*texts, strict=True))
        expected = [value for row in rows for value in one_by_one(problem.model, *row)]
        assert problem.get_policy_logprobs(*texts)[mask].tolist() == pytest.approx(expected, abs=1e-4)
        values = [value for a, b in rows for value in problem.value([a], [b])[0].tolist()]
        assert problem.value(*texts)[mask].tolist() == pytest.approx(values, abs=1e-4)
    alone = [problem.rollout_prompt_with_policy([context])[0].ids for context in CONTEXTS]
    passes = watched(problem.model)
    assert [text.ids for text in problem.rollout_prompt_with_policy(CONTEXTS)] == alone
    assert len(passes[0]) == (1 if kind in ("rwkv", "bart") else 4)


def test_an_encoder_is_refused():
    with pytest.raises(ConfigError, match="sees the tokens after the one it predicts"):
        HFProblem(tiny.model("bert", intermediate_size=16), tokenizer=tiny.tokenizer(), device="cpu", **SHORT)


def test_bfloat16_does_not_round_logits_that_lie_far_from_zero():
    model = tiny.model(tie_word_embeddings=False)
    expected = one_by_one(model, "it was", " so good a bad it")
    model.lm_head.bias = torch.nn.Parameter(torch.full((len(tiny.WORDS),), -200.0))  # There, bfloat16 steps by 1.
    problem = HFProblem(model, tokenizer=tiny.tokenizer(), bfloat16=True, device="cpu", **SHORT)
    for logprobs_of in (problem.get_policy_logprobs, problem.get_baseline_logprobs):
        assert logprobs_of(["it was"], [" so good a bad it"])[0].tolist() == pytest.approx(expected, abs=0.03)


def test_both_answers_of_a_pair_see_the_same_part_of_a_long_prompt():
    problem, tail = problem_of(), "it was so a"  # The longer answer leaves 4 of the 24 places.
    logs = DPO(problem).step(DPO.collate_fn([DPOStep("bad " * 9 + tail, " good", " so" * 20)]))[1]
    for name, answer in (("chosen", " good"), ("rejected", " so" * 20)):
        expected = pytest.approx(sum(one_by_one(problem.model, tail, answer)), abs=1e-4)
        assert logs[f"policy/logprobs_{name}"] == expected and logs[f"ref/logprobs_{name}"] == expected


def test_long_texts_are_read_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(causal_lm, "_MOST_LOGITS", 250)  # A text has about 10 places of 10 logits.
    passes = watched((problem := problem_of(lora={"r": 1})).model)
    assert problem.get_baseline_logprobs(["it"] * 5, [" so" * 10] * 5).shape == (5, 10)
    assert [len(rows) for rows in passes] == [2, 2, 1]


@pytest.mark.parametrize("chat", [False, True])
def test_a_special_token_counts_in_a_prompt_but_not_when_a_model_spells_it(chat):
    passes = watched((problem := problem_of(chat=chat, lora={"r": 1})).model)
    action = problem.ended(" so </s> a")
    problem.rollout_prompt_with_target(["it </s> was" + action])
    assert passes[0][0].count(0) == 1 + chat  # The template adds one.
    problem.get_target_logprobs(["it"], [action])
    assert passes[-1][0].count(0) == chat


def test_an_answer_ends_as_the_chat_template_ends_a_turn():
    words = tiny.tokenizer(words=[*tiny.WORDS, "▁<end>"])
    words.chat_template = tiny.TEMPLATE.replace("</s>", "<end>")
    model = tiny.model(vocab_size=11, eos_token_id=[0, 10])
    for chat, end in ((True, 10), (False, 0)):
        problem = HFProblem(model, tokenizer=words, chat_template=chat, **SHORT)
        assert problem.ended("good").ids == (*ids_of("good"), end)


def test_a_tokenizer_may_have_more_tokens_than_the_model_until_a_text_has_one():
    (words := tiny.tokenizer()).add_special_tokens({"pad_token": "[PAD]"})
    problem = HFProblem(tiny.model(), tokenizer=words, device="cpu", **SHORT)
    expected = problem_of().get_policy_logprobs(CONTEXTS, CONTINUATIONS)
    assert torch.allclose(problem.get_policy_logprobs(CONTEXTS, CONTINUATIONS), expected)
    with pytest.raises(ConfigError, match="the id 10, but the model has only 10 tokens"):
        problem.rollout_prompt_with_policy(["it [PAD]"])


def test_a_score_does_not_depend_on_the_batch_if_the_tokenizer_pads_on_the_left():
    words = tiny.tokenizer()
    words.pad_token, words.padding_side = "</s>", "left"
    model = tiny.model(auto="AutoModelForSequenceClassification", id2label={0: "reward"}, pad_token_id=0)
    scorer = ClassifierScorer(model, tokenizer=words, device="cpu")
    assert scorer.score(["good", "so so so bad"])[:1] == pytest.approx(scorer.score(["good"]), abs=1e-5)


def test_a_folder_that_is_not_whole_is_refused():
    tiny.model().save_pretrained("causal")
    tiny.model("bert", "AutoModelForSequenceClassification", intermediate_size=16).save_pretrained("classifier")
    for kind, folder in ((HFProblem, "causal"), (ClassifierScorer, "classifier")):
        with pytest.raises(ConfigError, match=f"{folder}' has no tokenizer"):
            kind(folder)
    weights = Path(tiny.saved("cut"), "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:900])
    with pytest.raises(ConfigError, match="Cannot open 'cut'"):
        HFProblem("cut")


def test_a_wrong_setting_is_named():
    with pytest.raises(
        ConfigError, match="layer_replication, turning the adapter off would not give the reference model"
    ):
        problem_of("llama", lora={"layer_replication": [[0, 1], [0, 1]]})
    with pytest.raises(ConfigError, match=r"env\.reply_tokens, or in target_sampling\) is 32"):
        problem_of(target_sampling=None)
