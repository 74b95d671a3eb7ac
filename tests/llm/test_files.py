import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.llm import DPOStep, read_pairs, read_prompts
from ding_like.llm.files import MAX_LINE
from ding_like.utils import DataError


def written(content, name="file.jsonl"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, ending):
    def saved(name, *lines):
        return written(ending.join(lines).encode(encoding), name)

    assert read_prompts(saved("a.txt", "Café is ", "", "  one\u2028line", "")) == ["Café is", "one\u2028line"]
    assert read_prompts(saved("a.JSONL", '{"Prompt ": "é ", "id": 1}', " ", '""')) == ["é ", ""]
    assert read_pairs(saved("b.jsonl", '{"prompt": "p", "chosen": " é", "rejected": ""}')) == [DPOStep("p", " é", "")]


@given(
    st.lists(st.tuples(st.text(), st.text(), st.text()).filter(lambda row: row[1] != row[2]), min_size=1), st.booleans()
)
def test_any_pairs_come_back(rows, as_ascii):
    records = (dict(zip(("prompt", "chosen", "rejected"), row, strict=True)) for row in rows)
    path = written("\n".join(json.dumps(record, ensure_ascii=as_ascii) for record in records))
    assert read_pairs(path) == [DPOStep(*row) for row in rows] and read_prompts(path) == [row[0] for row in rows]


@given(st.binary(max_size=40), st.sampled_from(["a.txt", "a.jsonl"]))
def test_any_bytes_give_texts_or_a_named_error(content, name):
    try:
        assert all(isinstance(prompt, str) for prompt in read_prompts(written(content, name)))
    except DataError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("\n \n", "a.txt", "is empty"),
        ("é".encode("cp1252"), "a.txt", "Save it as UTF-8"),
        ('{"prompt": "a"}', "a.txt", "in a .jsonl file"),
        ("prompt\na", "a.csv", "not plain text"),
        pytest.param("x" * (MAX_LINE + 1), "a.txt", "Line 1 of a.txt is longer", id="long"),
        ('"a"\n\n{"prompt": "b', "a.jsonl", "Line 3 of a.jsonl is not JSON"),
        ('[{"prompt": "a"}]', "a.json", "no list around them"),
        ('[\n{"prompt": "a"}\n]', "a.json", "no list around them"),
        ("a\nb\0", "a.txt", "Line 2 of a.txt has a NUL"),
        ('{"text": "a"}', "a.jsonl", r"no key 'prompt', but \['text'\]"),
        ('{"prompt": [{"role": "user"}]}', "a.jsonl", "Give the text of the message"),
        ('{"prompt": null}', "a.jsonl", "None as its 'prompt'.* Fill it in"),
        ('"\\ud83d"', "a.jsonl", "half of a character"),
        pytest.param("[" * 100_000, "a.jsonl", "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(content, name, message):
    with pytest.raises(DataError, match=message):
        read_prompts(written(content, name))


def test_pairs_without_a_preference_are_left_out(caplog):
    same = '{"prompt": "p", "chosen": "a", "rejected": "a"}\n'
    assert len(read_pairs(written(same + same.replace('"a"}', '"b"}')))) == 1 and "1 pairs" in caplog.text
    with pytest.raises(DataError, match="nothing to learn"):
        read_pairs(written(same))
    with pytest.raises(DataError, match=r"Cannot read none\.jsonl: No such file"):
        read_pairs("none.jsonl")


def test_the_held_out_prompts_are_two_hundred_new_ones():
    training, held_out = (set(read_prompts(f"dizoo.sentiment:{name}.txt")) for name in ("prompts", "held_out"))
    assert len(held_out) == 200 and len(training) == 600 and not training & held_out


def line(**more):
    return written(json.dumps({"prompt": "Why?", "chosen": "a", "rejected": "b"} | more))


@pytest.mark.parametrize("key", ["system", "System ", "system_prompt"])
def test_a_prompt_keeps_its_system_prompt(key, caplog):
    for prompt in (read_pairs(line(**{key: "Rhyme."}))[0].prefix, *read_prompts("file.jsonl", ["chosen", "rejected"])):
        assert (prompt, prompt.system, prompt.turns) == ("Rhyme.\n\nWhy?", "Rhyme.", ("Why?",))
    assert [read_pairs(line(**{key: empty}))[0].prefix for empty in (None, "", " ")] == ["Why?"] * 3
    assert read_pairs(line(**{key: "Rhyme."}), ["system", key])[0].prefix == "Why?" and not caplog.text


@pytest.mark.parametrize(
    "more", [{"input": "A tale."}, {"history": [["Hi", "Yes?"]]}, {"tools": [{"name": "add"}]}, {"Chosen": "c"}]
)
def test_text_that_belongs_in_the_prompt_is_refused_until_its_key_is_ignored(more, caplog):
    (key,) = more
    with pytest.raises(DataError, match=rf"Line 1 .* under '{key}' .*data.ignore_keys=\[{key}\]"):
        read_pairs(line(**more))
    assert read_pairs(line(**more), [key]) == [DPOStep("Why?", "a", "b")] and not caplog.text


def test_other_text_is_named_unless_the_model_sees_it_anyway(caplog):
    copies = {"question": "Why?", "messages": [{"role": "user", "content": "Why?"}], "input": "", "rating": 4}
    assert len(read_pairs(line(**copies))) == 1 and not caplog.text
    assert len(read_pairs(line(source="forum", **copies))) == 1 and "under ['source']" in caplog.text
    with pytest.raises(DataError, match="the key 'prompt' twice"):
        read_prompts(written('{"prompt": "one", "prompt": "two"}'))
