"""The Hugging Face problem, against plain passes over one text at a time."""

import copy
import math
import pickle

import pytest
import torch

from ding_like.llm import DPO, GRPO, PPO, ASTEnvironment, ClassifierScorer, DPOStep, HFProblem, Sampling
from ding_like.utils import ConfigError, DataError
from tests.llm import tiny

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU."))]
SHORT = {"sampling": Sampling(5), "target_sampling": Sampling(3)}
CONTEXTS, CONTINUATIONS = ["it was so", "a", "", "so so so so"], [" good", " bad a good", " it was", ""]


def problem_of(kind="gpt2", chat=False, tokens=5, **options):
    options = SHORT | {"sampling": Sampling(tokens), "device": "cpu"} | options
    return HFProblem(tiny.model(kind), tiny.goodness, tokenizer=tiny.tokenizer(chat), **options)


def ids_of(text):
    return [tiny.WORDS.index(word if word == "</s>" else f"▁{word}") for word in text.split()]


@torch.no_grad()
def one_by_one(model, context, continuation):
    before, after = ids_of(context) or [0], ids_of(continuation)
    logprobs = model.eval()(torch.tensor([before + after])).logits[0].log_softmax(1)
    return [logprobs[len(before) + place - 1, token].item() for place, token in enumerate(after)]


def disturb(problem):
    with torch.no_grad():
        for weight in problem.parameters():
            weight += 0.1 * torch.randn_like(weight)


@pytest.mark.parametrize("lora", [None, {"r": 2}])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_log_probabilities_cover_the_continuation_and_the_baseline_stays(kind, lora):
    problem = problem_of(kind, lora=lora)
    disturb(problem)
    problem.model.train()
    mask = problem.continuation_mask(CONTEXTS, CONTINUATIONS)
    assert mask.sum(1).tolist() == [1, 3, 2, 0]
    for name, model in (("policy", problem.model), ("baseline", tiny.model(kind)), ("target", tiny.model(kind))):
        found = getattr(problem, f"get_{name}_logprobs")(CONTEXTS, CONTINUATIONS)
        expected = [value for texts in zip(CONTEXTS, CONTINUATIONS, strict=True) for value in one_by_one(model, *texts)]
        assert found[mask].tolist() == pytest.approx(expected, abs=1e-4) and not found[~mask].any()
        assert found.requires_grad == (name == "policy")
    assert problem.get_policy_logprobs(["a"], [""]).shape == (1, 0)
    trained = sum(weight.numel() for weight in problem.parameters())
    assert trained < 800 if lora else trained == tiny.model(kind).num_parameters() + 17


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("lora", "bfloat16"), [(None, False), ({"r": 2}, False), (None, True), ({"r": 2}, True)])
def test_dpo_begins_at_ln_2_although_the_model_has_dropout(lora, bfloat16, device):
    problem = problem_of(lora=lora, bfloat16=bfloat16, device=device)
    problem.model.train()
    loss, logs = DPO(problem).step(DPO.collate_fn([DPOStep("it was", " good", " so bad")]))
    loss.backward()
    assert (loss.item(), logs["reward/reward_margin"]) == pytest.approx((0.693147, 0), abs=1e-6)
    assert any(weight.grad is not None and weight.grad.any() for weight in problem.parameters())
    assert {weight.dtype for weight in problem.parameters()} == {torch.float32}
    algorithm = PPO(problem)
    steps = algorithm.flatten(ASTEnvironment(problem, ["it"], 2, 2).rollout(0))
    assert algorithm.step(algorithm.collate_fn(steps))[1]["training/policy_loss"] == pytest.approx(0, abs=1e-3)


def test_the_value_is_that_before_each_token():
    disturb(problem := problem_of())
    values = problem.value(["it was"] * 3, [" good so", " bad so", " good"])
    assert values[0, 0].item() == pytest.approx(values[1, 0].item()) and abs(values[0, 1] - values[1, 1]) > 1e-3
    assert values[2, 1] == 0
    assert problem.value(["it was good"], [" a"]).item() == pytest.approx(values[0, 1].item(), abs=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generating_in_a_batch_equals_one_at_a_time_and_gives_only_new_text(kind):
    problem = problem_of(kind, sampling=Sampling(5, top_k=1))
    problem.model.generation_config.update(repetition_penalty=5.0, min_new_tokens=5)
    for context, text in zip(CONTEXTS, problem.rollout_prompt_with_policy(CONTEXTS), strict=True):
        before, new = ids_of(context) or [0], []
        while len(new) < 5 and 0 not in new:
            new.append(problem.model(torch.tensor([before + new])).logits[0, -1].argmax().item())
        assert list(text.ids) == new and text == "".join(tiny.WORDS[i].replace("▁", " ") for i in new if i)
    assert problem.model.generation_config.repetition_penalty == 5


def test_a_sample_is_scored_by_its_own_tokens_with_the_one_that_ended_it():
    GRPO(problem := problem_of(tokens=1))
    torch.manual_seed(0)
    texts = problem.rollout_prompt_with_policy(["it"] * 4000)
    by_token = {text.ids: text for text in texts}
    assert by_token[0,] == "" and pickle.loads(pickle.dumps(by_token[0,])).ids == (0,)
    chances = problem.get_policy_logprobs(["it"] * len(by_token), list(by_token.values())).exp()[:, 0]
    # GRPO has turned top-p off, so each token comes as often as the policy says.
    shares = [sum(text.ids == ids for text in texts) / 4000 for ids in by_token]
    assert len(by_token) == len(tiny.WORDS) and shares == pytest.approx(chances.tolist(), abs=0.025)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"top_k": 2, "top_p": 1}, [0, 4 / 7, 3 / 7, 0]),
        ({"top_k": 0, "top_p": 0.75}, [0, 4 / 9, 3 / 9, 2 / 9]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4 / 7, 3 / 7, 0]),
        ({"top_k": 0, "top_p": 1, "temperature": 0.5}, [1 / 30, 16 / 30, 9 / 30, 4 / 30]),
    ],
)
def test_sampling(options, expected):
    torch.manual_seed(0)
    drawn = Sampling(**options).draw(torch.tensor([[0.1, 0.4, 0.3, 0.2]]).log().expand(20_000, 4))
    assert (drawn.bincount(minlength=4) / 20_000).tolist() == pytest.approx(expected, abs=0.012)


def test_a_long_context_loses_its_start_and_a_long_continuation_is_refused(caplog):
    problem, tail = problem_of(), " ".join(["so", "bad"] * 9 + ["it"])  # With 5 new tokens, 19 fill the 24 places.
    cut = problem.get_policy_logprobs(["good " * 30 + tail, "a"], [" good a", " so" * 20])
    assert cut[0, :2].tolist() == pytest.approx(one_by_one(problem.model, tail, " good a"), abs=1e-4)
    assert (
        len(problem.rollout_prompt_with_policy(["good " * 99])) == 1 and caplog.text.count("lose their beginning") == 1
    )
    with pytest.raises(DataError, match="has 24 tokens, but the model reads only 24"):
        problem.get_policy_logprobs(["a"], [" so" * 24])
    with pytest.raises(ConfigError, match="max_new_tokens is 24"):
        problem_of(tokens=24)


def test_a_chat_template_gives_each_model_its_own_side_of_the_turns():
    problem, seen = problem_of(chat=True, tokens=1, target_sampling=Sampling(1), lora={"r": 1}), []
    render = problem.tokenizer.apply_chat_template
    problem.tokenizer.apply_chat_template = lambda turns, **options: seen.append(turns) or render(turns, **options)
    first = ASTEnvironment(problem, ["it"], 1, 2).rollout(3).children[0]
    dialogues = [[(turn["role"], turn["content"]) for turn in turns] for turns in seen]
    assert dialogues[:2] == [[("user", "it")], [("user", f"it\n{first.action}")]]
    assert dialogues[3] == [("user", "it"), ("assistant", first.action), ("user", first.response)]
    assert [role for role, _ in dialogues[4]] == ["user", "assistant", "user"]
    expected = one_by_one(problem.model, "user it </s> assistant", "good </s>")
    assert problem.get_policy_logprobs(["it"], [problem.ended("good")])[0].tolist() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ConfigError, match="the tokenizer has none"):
        problem_of(chat_template=True)


def test_a_target_may_have_another_tokenizer():
    words = [*tiny.WORDS[:2], *reversed(tiny.WORDS[2:])]
    problem = problem_of(target=(target := tiny.model(seed=1)), target_tokenizer=tiny.tokenizer(words=words))
    action = next(text for text in problem.rollout_prompt_with_policy(["it"] * 20) if "<" not in text and text)
    theirs = [" ".join(tiny.WORDS[words.index(f"▁{word}")][1:] for word in text.split()) for text in ("it", action)]
    likelihood = math.exp(sum(logprobs := one_by_one(target, *theirs)) / len(logprobs))
    expected = 0.025 * likelihood + 0.1 * tiny.goodness([action])[0]
    assert problem.reward(["it"], [action], [""]) == pytest.approx([expected], abs=1e-6)


def test_the_kl_is_exact_along_the_continuation():
    problem = problem_of(lora={"r": 2})
    assert not problem.kl_to_baseline(CONTEXTS, CONTINUATIONS).any()
    disturb(problem)
    ours, theirs = (
        model.eval()(torch.tensor([ids_of("a bad a")])).logits[0] for model in (problem.model, tiny.model())
    )
    expected = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (ours, theirs)))
    assert problem.kl_to_baseline(CONTEXTS, CONTINUATIONS)[1].item() == pytest.approx(expected.sum().item(), rel=1e-3)


@pytest.mark.parametrize("lora", [None, {"r": 2}])
def test_the_result_opens_with_from_pretrained(lora, monkeypatch, tmp_path):
    problem, fresh = (HFProblem(tiny.saved("base"), lora=lora, device="cpu", **SHORT) for _ in range(2))
    disturb(problem)
    problem.save_pretrained("elsewhere/result")
    monkeypatch.chdir("elsewhere")
    fresh.load_pretrained("result")
    expected = one_by_one(problem.model, "it was", " so good")
    for model in (tiny.transformers.AutoModelForCausalLM.from_pretrained("result"), fresh.model):
        assert one_by_one(model, "it was", " so good") == pytest.approx(expected, abs=1e-5)
    assert tiny.transformers.AutoTokenizer.from_pretrained("result")("so good").input_ids == ids_of("so good")
    assert fresh.kl_to_baseline(["it"], [" a"]) > 1e-4


@pytest.mark.parametrize("labels", [["NEGATIVE", "POSITIVE"], ["reward"]])
def test_a_classifier_scores_in_the_texts_order(labels):
    model = tiny.model(auto="AutoModelForSequenceClassification", id2label=dict(enumerate(labels)))
    reference, texts = copy.deepcopy(model).eval(), ["so good so bad", "it", "a " * 99]
    logits = torch.cat([reference(torch.tensor([ids_of(text)[:24]])).logits for text in texts]).detach()
    expected = logits.softmax(1)[:, 1] if len(labels) == 2 else logits[:, 0]
    assert ClassifierScorer(model, tokenizer=tiny.tokenizer(), device="cpu").score(texts) == pytest.approx(
        expected, abs=1e-5
    )
    with pytest.raises(ConfigError, match=f"no label 'happy'.*{labels[-1]}"):
        ClassifierScorer(model, "happy", tokenizer=tiny.tokenizer())


def test_what_cannot_be_opened_is_named():
    with pytest.raises(ConfigError, match=r"There is no folder \./nothing"):
        HFProblem("./nothing")
    with pytest.raises(ConfigError, match=r"no weights for score\.weight, which would be random"):
        ClassifierScorer(tiny.saved("causal"))
    with pytest.raises(ConfigError, match="Give its tokenizer"):
        HFProblem(tiny.model())
    with pytest.raises(ConfigError, match="would not give the reference model"):
        problem_of(lora={"bias": "all"})
    with pytest.raises(ConfigError, match="peft refuses"):
        problem_of(lora={"target_modules": ["nowhere"]})
