import contextlib
import json
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.config import load_config, read_config
from ding_like.config.files.readers import read_file
from ding_like.config.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from ding_like.utils import ConfigError
from tests.config.helpers import refusal, write

SAMPLES = {
    "yaml": "exp_name: café\nmax_env_step: 1e5\npolicy:\n  type: dqn\n  learn:\n    learning_rate: 2e-3\n",
    "json": '{"exp_name": "café", "max_env_step": 1e5,\n"policy": {"type": "dqn", "learn": {"learning_rate": 2e-3}}}\n',
    "toml": 'exp_name = "café"\nmax_env_step = 1e5\n[policy]\ntype = "dqn"\nlearn.learning_rate = 2e-3\n',
    "py": "main_config = dict(exp_name='café', max_env_step=1e5,\n  policy=dict(learn=dict(learning_rate=2e-3)))\n"
    "create_config = dict(policy=dict(type='dqn'))\n",
}


def read_yaml(text):
    return read_file(write("c.yaml", text))[0]


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")]
)
def test_every_format_and_encoding_gives_the_same_settings(suffix, encoding, newline):
    cfg = load_config(write(f"c.{suffix}", SAMPLES[suffix].replace("\n", newline).encode(encoding)))
    assert (cfg.exp_name, cfg.max_env_step, cfg.policy.learn.learning_rate) == ("café", 100_000, 0.002)
    assert type(cfg.max_env_step) is int


def test_yaml_scalars_mean_what_a_python_user_expects():
    data = read_yaml("a: [1e-3, 1_000, 010, no, Yes, 'no', None, 'None', ~, 2024-01-31, 1:30]\non: 1\n")
    assert data == {"a": [0.001, 1000, 10, False, True, "no", None, "None", None, "2024-01-31", "1:30"], "on": 1}


def test_text_settings_stay_as_typed_in_yaml():
    data = read_yaml("exp_name: 1.10\nmiddleware:\n  - {use: 'm:f', name: no, after: 007, args: {name: no}}\n")
    assert data["exp_name"] == "1.10"
    assert data["middleware"] == [{"use": "m:f", "name": "no", "after": "007", "args": {"name": False}}]


def test_aliases_are_copies_and_own_keys_win_over_merged_ones():
    data = read_yaml("a: &a {x: [1], y: 2}\nb: *a\nc: {y: 3, <<: *a}\n")
    data["a"]["x"].append(9)
    assert data["b"] == {"x": [1], "y": 2}
    assert data["c"] == {"x": [1], "y": 3}


def test_toml_dates_are_text_as_in_yaml():
    assert read_file(write("c.toml", "a = 2024-01-31"))[0] == {"a": "2024-01-31"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.yaml", "policy:\n  cuda: true\n  cuda: false\n", "line 3: 'policy.cuda' is given twice, first on line 2"),
        ("c.yaml", "a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}\n", "line 2: 'b.y' is given twice"),
        ("c.json", '{"policy": {"cuda": true, "cuda": false}}', "'policy.cuda' is given twice"),
        ("c.toml", "seed = 1\nseed = 2\n", "line 2"),
        ("c.yaml", "policy:\n\ttype: dqn\n", "line 2: YAML does not allow a tab"),
        ("c.yaml", "seed: 1\npolicy: [1, 2\nenv: 3\n", "starts on line 2"),
        ("c.yaml", "seed: 1\n  env: 2\n", "line 2: mapping values are not allowed here. Check the indentation"),
        ("c.yaml", "a: {start:1, end: 0}\n", "space after the colon"),
        ("c.yaml", "seed: 1\n---\nseed: 2\n", "line 3: a second document"),
        ("c.yaml", "seed: 1\na: \x01\n", "line 2: remove the control character U+0001"),
        ("c.yaml", "seed: !!int x\n", "line 1: 'x' is not a valid int"),
        ("c.yaml", "? [a]\n: 1\n", "line 1: a key must be a name"),
        ("c.yaml", b"seed: 1\nexp_name: caf\xe9\n", "line 2: this is not UTF-8"),
        ("c.json", '{\n"seed": 1,\n}', "comma before a closing bracket"),
        ("c.yaml", "env:\n  kwargs:\n    a:\xa01\n", "line 3: this holds a no-break"),
        ("c.yaml", "env:\n\xa0\xa0env_id: a\n", "line 2: this holds a no-break"),
        ("c.toml", "seed =\xa01\n", "line 1: this holds a no-break"),
        ("c.json", "```json\n{}\n```\n", "line 1: remove the ```"),
        ("c.yaml", "# nothing\n", "is empty"),
        ("c.json", " \n", "is empty"),
        ("c.toml", "# nothing\n", "is empty"),
        ("c.yaml", "- a\n- b\n", "should hold keys and their values"),
        ("c.json", "3", "should hold keys and their values"),
        ("c.ini", "[a]", "Cannot tell the format"),
        ("c.py", "x = 1\nmain_config = dict(a=y)\n", "line 2: NameError: name 'y'"),
        ("c.py", "x = 1\nmain_config = dict(a=1, a=2)\n", "line 2: SyntaxError"),
        ("c.py", "import sys\nsys.exit(3)\n", "line 2: SystemExit"),
        ("c.py", "from ding.entry import serial_pipeline\n", "Import from ding_like instead"),
        ("c.py", "my_cfg = dict(seed=1)\n", "main_config = my_cfg"),
        ("c.py", "main_config = [1]\n", "main_config should be a dict"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, words):
    message = refusal(write(name, content))
    assert name in message
    assert words in message


def test_yaml_tags_run_no_code(tmp_path):
    assert "tag" in refusal(write("c.yaml", "seed: !!python/object/apply:os.mkdir [made]\n"))
    assert not (tmp_path / "made").exists()


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH + 1))
BEYOND_LIMITS = {
    "size": ("c.yaml", "#" * (MAX_BYTES + 1), "128 KiB"),
    "alias expansion": ("c.yaml", LAUGHS, "5,000"),
    "alias depth": ("c.yaml", ALIAS_TOWER, "32 levels"),
    "alias cycle": ("c.yaml", "a: &a [*a]", "contains itself"),
    "yaml values": ("c.yaml", f"a: [{'1,' * 60_000}]", "5,000"),
    "json values": ("c.json", json.dumps({"a": [1] * MAX_VALUES}), "5,000"),
    "yaml depth": ("c.yaml", "a: " + "[" * 100_000, "32 levels"),
    "json depth": ("c.json", "[" * 100_000, "32 levels"),
    "toml depth": ("c.toml", "a = " + "[" * 100_000, "32 levels"),
    "toml dotted key": ("c.toml", "a." * 60_000 + "a = 1", "32 levels"),
}


@pytest.mark.parametrize(("name", "content", "limit"), BEYOND_LIMITS.values(), ids=BEYOND_LIMITS)
def test_a_file_beyond_a_limit_is_refused_within_a_second(name, content, limit):
    path, start = write(name, content), time.thread_time()
    assert limit in refusal(path)
    assert time.thread_time() - start < 1


@pytest.mark.parametrize("name", ["c.yaml", "c.json"])
def test_the_depth_limit_is_exact(name):
    def nested(depth):
        return write(name, '{"a": ' * depth + "1" + "}" * depth)

    assert "a" in read_file(nested(MAX_DEPTH))[0]
    with pytest.raises(ConfigError, match="32 levels"):
        read_file(nested(MAX_DEPTH + 1))


def test_a_python_config_may_import_its_neighbours_but_its_main_block_does_not_run():
    write("exp/shared_sizes.py", "BATCH = 48\n")
    source = "from shared_sizes import BATCH\nmain_config = dict(policy=dict(learn=dict(batch_size=BATCH)))\n"
    before = list(sys.path)
    main, create = read_config(write("exp/c.py", source + "if __name__ == '__main__':\n    main_config = None\n"))
    assert (main.policy.learn.batch_size, create, sys.path) == (48, {}, before)


SYNTAX = st.sampled_from(
    [*":-[]{},#&*!|>'\"%@?=.\n\t\\ ", ": ", "\n  ", "a", "1", "é", "<<", "!!int ", "!!set ", "---", "%YAML 1.3", "\\U"]
)


@given(st.sampled_from(list(SAMPLES)[:3]), st.integers(0, 100), st.lists(SYNTAX, max_size=8), st.binary(max_size=2))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(suffix, position, junk, raw):
    sample = SAMPLES[suffix].encode()
    path = write(f"c.{suffix}", sample[:position] + "".join(junk).encode() + raw + sample[position:])
    with contextlib.suppress(ConfigError):
        assert load_config(path).policy.type == "dqn"


@pytest.mark.parametrize("module", ["common", "shared.common"])
def test_a_python_config_never_gets_another_folders_neighbour(module, request):
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("shared", module)])
    source = "main_config = dict(seed=SEED, policy=dict(type='dqn', import_names=NAMES))"
    for folder, seed in (("a", 1), ("b", 2)):
        write(f"{folder}/{module.replace('.', '/')}.py", f"SEED = {seed}")
        write(f"{folder}/c.py", f"from {module} import SEED\nNAMES = [{module!r}]\n{source}")
    assert load_config("a/c.py").seed == 1
    message = refusal("b/c.py")
    assert "b/c.py, line 1: this imports its neighbour" in message and "common.py under that name" in message
    assert load_config(write("b/alone.py", f"SEED, NAMES = 3, []\n{source}")).seed == 3
    assert load_config("b/../a/c.py").seed == 1
