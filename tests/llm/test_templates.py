"""What a model reads of prompts and answers that come with template text, special tokens or a system prompt."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.llm import ASTEnvironment, ClassifierScorer, HFProblem, Sampling, evaluate_prompts
from ding_like.llm.hf.encoding import Encoding
from ding_like.llm.utterance import Utterance
from ding_like.utils import DataError
from tests.llm import tiny
from tests.llm.test_models import watched

SPECIAL = ["</s>", "<s>", "<go>", "<stop>"]
EACH, END, ASK = "{% for m in messages %}", "{% endfor %}", "{% if add_generation_prompt %}"
TURNS = EACH + "<go>{{ m.role }}\n{{ m.content }}<stop>\n" + END
CUE = ASK + "<go>assistant\n{% endif %}"
TEMPLATES = {
    "marks": TURNS + CUE,
    "default system": "{% if messages[0].role != 'system' %}<go>system\nBe kind.<stop>\n{% endif %}" + TURNS + CUE,
    "start token": "<s>" + TURNS + CUE,
    "dated": "<s><go>system\nIt is {{ strftime_now('%d %b %Y') }}.\n" + EACH
    + "{% if m.role == 'system' %}{{ m.content }}{% else %}<stop>\n<go>{{ m.role }}\n{{ m.content }}{% endif %}"
    + END + "<stop>\n" + CUE,
    "no system": EACH + "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}" + END + TURNS + CUE,
    "brackets": "<s>" + EACH + "{% if m.role == 'user' %}[Q] {{ m.content }} [/Q]{% elif m.role == 'assistant' %}"
    + "{{ m.content }}<stop>{% endif %}" + END,
    "words": "<s>" + EACH + "{% if m.role == 'assistant' %}Bot: {{ m.content }}<stop>{% else %}"
    + "{{ 'Human: ' if m.role == 'user' }}{{ m.content }}\n\n{% endif %}" + END + ASK + "Bot:{% endif %}",
    "thinks": TURNS + ASK + "<go>assistant\n<think>\n{% endif %}",
}  # fmt: skip
every_template = pytest.mark.parametrize("name", TEMPLATES)


def letters(template=None, around=None):
    """A tokenizer with a token for each byte, so that decoding shows exactly what a model reads."""
    parts = tiny.tokenizers
    vocabulary = [*SPECIAL, *sorted(parts.pre_tokenizers.ByteLevel.alphabet())]
    core = parts.Tokenizer(parts.models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    core.pre_tokenizer, core.decoder = parts.pre_tokenizers.ByteLevel(False), parts.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    if around:
        core.post_processor = parts.processors.TemplateProcessing(around, special_tokens=[("</s>", 0), ("<s>", 1)])
    return tiny.transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", bos_token="<s>", chat_template=template
    )


@functools.cache
def encoding(name=None, around=None, chat=None, stops=(0, 3)):
    return Encoding(letters(TEMPLATES.get(name, name), around), 260, 500, 4, chat, stops)


def context(coder, text):
    return coder.tokenizer.decode(coder.contexts([text])[0])


def answer(coder, text, prompt=None):
    return coder.tokenizer.decode(coder.ended(coder.answer(text, prompt)).ids)


def chat(coder, *contents, asks=True, system=None):
    turns = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(contents)]
    turns = [{"role": "system", "content": system}, *turns] if system else turns
    template = coder.tokenizer.chat_template.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'")
    return coder.tokenizer.apply_chat_template(
        turns, chat_template=template, tokenize=False, add_generation_prompt=asks
    )


@every_template
def test_a_prompt_gets_only_the_part_of_the_template_that_it_lacks(name):
    coder = encoding(name)
    whole, longer = chat(coder, "Why?"), chat(coder, "Hi", "Yes?", "Why?")
    for form in ("Why?", whole, whole.strip(), whole.removeprefix("<s>"), chat(coder, "Why?", asks=False)):
        assert context(coder, form).rstrip() == whole.rstrip(), form
    assert context(coder, whole[whole.index("Why?") :]) == whole
    assert context(coder, longer) == longer and context(coder, whole + "Because") == whole + "Because"
    with pytest.raises(DataError, match="closes the assistant's turn"):
        context(coder, chat(coder, "Why?", "So.", asks=False))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(list(TEMPLATES)), st.lists(st.sampled_from(["user", "assistant", "<", ":", "é", "\n", " a"])))
def test_ordinary_words_are_not_taken_for_a_template_and_a_second_pass_changes_nothing(name, words):
    coder, text = encoding(name), "".join([*words, "?"])
    assert context(coder, text) == context(coder, chat(coder, text)) == chat(coder, text)
    assert answer(coder, text) == text + "<stop>"


@every_template
def test_an_answer_loses_what_its_context_has_and_ends_once(name):
    coder = encoding(name)
    whole = chat(coder, "Why?", "So.", asks=False)
    turn = whole.removeprefix(chat(coder, "Why?", asks=False))
    for form in ("So.", "So.<stop>", "So.<stop>\n", "So.<stop>\n</s>", turn, whole, chat(coder, "Why?", "So.")):
        assert answer(coder, form, "Why?").lstrip() == "So.<stop>", form
    with pytest.raises(DataError, match="holds turns that its prompt does not"):
        answer(coder, whole, "Who?")


def test_the_end_of_a_turn_counts_as_an_end_though_the_model_does_not_stop_at_it():
    assert answer(encoding("marks", stops=(0,)), "So.<stop>\n") == "So.<stop>"


def test_without_the_template_an_answer_keeps_the_cue_that_its_prompt_lacks():
    assert answer(encoding("marks", chat=False), "<go>assistant\nSo.<stop>\n") == "<go>assistant\nSo.<stop>"


def test_a_template_that_writes_no_cue_still_opens_the_assistants_turn():
    assert context(encoding(TURNS), "Why?") == "<go>user\nWhy?<stop>\n<go>assistant\n"


@pytest.mark.parametrize(("around", "start"), [("<s> $A </s>", "<s>"), ("$A </s>", ""), ("<s> $A", "<s>")])
def test_plain_text_has_one_start_token_and_no_end_token_before_its_answer(around, start):
    coder = encoding(around=around)
    assert [context(coder, text) for text in ("Hi", "<s>Hi", "")] == [f"{start}Hi", "<s>Hi", "<s>"]
    assert answer(coder, f"{start}So.</s> \n") == answer(coder, "So.") == "So.</s>"


def test_a_prompt_keeps_a_typed_end_token_unless_its_tokenizer_closes_every_text_with_that():
    closing = encoding(around="<s> $A </s>")
    assert {context(closing, text) for text in ("<s>Hi</s>", "Hi</s>", "Hi</s></s>\n")} == {"<s>Hi"}
    assert context(closing, "Hi</s>" + Utterance.of([" you"])) == "<s>Hi you"
    assert closing.messages("<s>Hi</s>") == [{"role": "user", "content": "Hi"}]  # As a reward model gets it.
    assert context(closing, "Hi</s>Yes") == "<s>Hi</s>Yes"
    assert context(encoding(around="<s> $A"), "Hi</s>") == "<s>Hi</s>"


def test_a_templated_prompt_with_text_in_front_is_not_templated_again():
    coder = encoding("marks")
    with pytest.raises(DataError, match=r"'Be brief\.' before its first turn"):
        context(coder, "Be brief." + chat(coder, "Why?"))
    assert context(coder, "What is <go>user?") == chat(coder, "What is <go>user?")


@every_template
def test_the_system_prompt_is_read_once(name):
    coder = encoding(name)
    merged = name in ("no system", "brackets")
    expected = chat(coder, "Rhyme.\n\nWhy?") if merged else chat(coder, "Why?", system="Rhyme.")
    for form in ("Why?", chat(coder, "Why?"), expected):
        assert context(coder, Utterance.of([form], system="Rhyme.")) == expected, form
    assert context(coder, Utterance.of(["Why?"], system="Rhyme.") + "So." + "Oh").count("Rhyme.") == 1
    assert context(encoding(), Utterance.of(["Why?"], system="Rhyme.") + " So.") == "Rhyme.\n\nWhy? So."


def test_a_template_is_told_the_same_date_on_any_day():
    found = context(encoding("dated"), "Why?")
    assert "It is 26 Jul 2024." in found
    other_day = found.replace("26 Jul 2024", "01 Feb 2025")
    assert context(encoding("dated"), other_day) == other_day


def judged(template="brackets", positions=200, labels=("reward",), **options):
    """Return a problem whose scorer has another template than its policy, and a function for what that one read."""
    shape = {"vocab_size": 260, "max_position_embeddings": positions, "id2label": dict(enumerate(labels))}
    judge, words = tiny.model(auto="AutoModelForSequenceClassification", **shape), letters(TEMPLATES.get(template))
    scorer, passes = ClassifierScorer(judge, tokenizer=words, device="cpu", **options), watched(judge)
    policy, short = tiny.model(vocab_size=260, max_position_embeddings=200), Sampling(2)
    options = {"sampling": short, "target_sampling": short, "response_weight": 0, "ppl_weight": 0, "device": "cpu"}
    problem = HFProblem(policy, scorer, tokenizer=letters(TEMPLATES["default system"]), **options)
    return problem, lambda: [words.decode(rows[0]) for rows in passes]


def test_a_chat_reward_model_rates_prompt_and_answer_under_its_own_template():
    problem, read = judged()
    problem.reward(["Why?", chat(problem.encoding, "Why?")], ["So.", "So.<stop>"], ["", ""])
    assert read() == ["<s>[Q] Why? [/Q]So.<stop>", "<s>[Q] Why? [/Q]So.< stop><stop>"]
    problem.combined_weight, problem.response_weight = 0, 1
    problem.reward([Utterance.of(["Why?"], system="Rhyme.")], ["So."], ["Oh."])
    assert read()[2] == "<s>[Q] Rhyme.\n\nWhy?\nSo. [/Q]Oh.<stop>"
    evaluate_prompts(problem, ["Who?"])
    problem.scorer.score(problem.rollout_prompt_with_policy(["Who?"]))  # As a `reward` of the user's own would.
    assert all(text.startswith("<s>[Q] Who?") for text in read()[3:]) and len(read()) == 6
    node = ASTEnvironment(problem, ["Who?"], 1, 2).rollout(0).children[0]
    assert read()[-1].startswith(f"<s>[Q] Who?\n{node.action} [/Q]{node.response}<stop>[Q] ")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"positions": 9}, "<s>[/Q]So.<stop>"),
        ({"labels": ("negative", "positive")}, "So."),
        ({"reads": "text"}, "So."),
        ({"reads": "pair", "template": None}, "Why?So."),
    ],
)
def test_what_other_scorers_read(options, expected):
    problem, read = judged(**options)
    problem.reward(["Why?"], ["So."], [""])
    assert read() == [expected]


def test_a_target_hears_a_templated_prompt_in_its_own_template():
    target = Encoding(letters(TEMPLATES["brackets"]), 260, 500, 4, None, [0], source := encoding("default system"))
    assert context(target, chat(source, "Why?") + Utterance.of(["So."])) == "<s>[Q] Why?\nSo. [/Q]"


@pytest.mark.parametrize(("kind", "fits"), [("roberta", 22), ("mpnet", 22), ("bert", 24)])
def test_a_long_text_is_cut_to_the_positions_that_a_scorer_has(kind, fits):
    shape = {"intermediate_size": 8, "pad_token_id": 1, "id2label": {0: "negative", 1: "positive"}}
    judge, words = tiny.model(kind, "AutoModelForSequenceClassification", **shape), tiny.tokenizer()
    words.pad_token, passes = "<unk>", watched(judge)
    scores = ClassifierScorer(judge, tokenizer=words, device="cpu").score(["so " * 99, "so " * fits, "a"])
    assert len(passes[0][0]) == fits and scores[0] == pytest.approx(scores[1]) and torch.tensor(scores).isfinite().all()
