"""`export --out policy.c`: the files build without a warning, act as the policy, and say how to call them."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

import ding_like
from ding_like.executor.c.toolchain import zig_command
from ding_like.policy import Policy
from ding_like.spaces import UnitBox
from ding_like.tools.export.c.text import literals, quoted, string
from tests.entry.support import refused, succeed, write_config
from tests.paths import ROOT
from tests.tools.export.c_programs import C99, STRICT, compiled, run, tool
from tests.tools.export.test_export import (
    CHOICE,
    LOPSIDED,
    MIXED,
    OWN,
    VECTOR,
    Own,
    assert_acts_as_live,
    checkpoint,
    files,
)

SMALL = {"encoder_hidden_size_list": [8]}
AWKWARD = ["a */ b /* c", "ends in \\", "line\nbreak", "what??/", '"quoted" %s', "Temperatur °C", "/*/"]


def exported(source, file, *overrides):
    return json.loads(succeed("export", source, "--out", file, "--json", *overrides))


def test_pixels_categories_a_mask_and_memory_are_arguments_that_the_header_explains():
    source = checkpoint("r2d2", observations := spaces.Dict(sorted(MIXED.items())), CHOICE, sizes=SMALL)
    result = assert_acts_as_live(source, "policy.c", observations)
    assert result["inputs"]["obs.camera"] == {"dtype": "uint8", "shape": [6, 6, 3]}
    header = Path("policy.h").read_text()
    assert re.findall(r"^    (.*)\[", header, re.MULTILINE) == [
        "const uint8_t obs_camera",
        "const int64_t obs_pair_0",
        "const int64_t obs_pair_1",
        "const float obs_speed",
        "const int8_t action_mask",
        "float state",
        "int64_t action",
    ]
    for line in (
        '/* Input obs_camera, for "obs.camera": uint8_t[6][6][3] in row-major order. Each: 0 to 255. */',
        "#define POLICY_OBS_CAMERA_SIZE 108",
        "/* Output action: int64_t[1]. -1 to 2. */",
        "#define POLICY_FORMAT_VERSION 1",
        '#define POLICY_ALGORITHM "r2d2"',
    ):
        assert line in header.splitlines()
    assert str(ROOT) not in header + Path("policy.c").read_text() and files() == {"policy.c", "policy.h", source}


def test_the_weights_are_exact_constants_without_the_critics_and_only_libm_is_called():
    sizes = {"actor_head_hidden_size": 8, "critic_head_hidden_size": 64}
    source = checkpoint("sac", VECTOR, UnitBox(LOPSIDED), sizes=sizes)
    result = assert_acts_as_live(source, "policy.c", VECTOR)
    assert " *   [1] -2.0 to 6.0" in Path("policy.h").read_text().splitlines()
    run(tool("gcc"), *C99, "-c", "-fno-stack-protector", "policy.c")
    symbols = [line.split()[-2:] for line in run(tool("nm"), "policy.o").splitlines()]
    # `r` is read-only and private: nothing is writable, and nothing but the function is visible.
    assert [each for each in symbols if each[0] != "r"] == [["T", "policy_act"], ["U", "tanhf"]]
    weight = next(ding_like.load_policy(source).policy.model.actor.parameters()).detach().numpy()
    assert weight.tobytes() in Path("policy.o").read_bytes()
    assert weight.nbytes < result["constant_bytes"] < 4 * 64 * 64 and result["scratch_bytes"] < 200


def test_numbers_and_text_mean_in_c_what_they_mean_here():
    rng = np.random.default_rng(0)
    arrays = {
        "float": rng.integers(2**32, size=3000, dtype=np.uint32).view(np.float32),
        "double": rng.integers(2**64, size=1000, dtype=np.uint64).view(np.float64),
        "int64_t": np.array([-(2**63), 2**63 - 1, -1]),
    }
    arrays["float"] = np.append(arrays["float"], np.float32([-0.0, 1e-45, np.inf, -np.inf, 1e16, 3]))
    arrays = {kind: values[values == values] for kind, values in arrays.items()}
    lines = ["#include <math.h>", "#include <stdint.h>", "#include <stdio.h>", "int main(void) {"]
    for number, (kind, values) in enumerate(arrays.items()):
        lines.append(f"static const {kind} a{number}[] = {{{', '.join(literals(values))}}};")
        lines.append(f"fwrite(a{number}, sizeof a{number}, 1, stdout);")
    lines += [f"/* {quoted(text)} */ fputs({string(text)}, stdout);" for text in AWKWARD]
    Path("main.c").write_text("\n".join([*lines, "return 0; }\n"]))
    run(tool("gcc"), *C99, "main.c")
    expected = b"".join(values.tobytes() for values in arrays.values()) + "".join(AWKWARD).encode()
    assert subprocess.run(["./a.out"], capture_output=True, check=True).stdout == expected
    assert [json.loads(quoted(text)) for text in AWKWARD] == AWKWARD


def test_users_names_break_no_comment_and_no_identifier():
    keys = [*AWKWARD[:4], "x y", "x-y", "X_Y", "温度"]
    observations = spaces.Dict([(key, spaces.Box(990, 1010, (1,))) for key in keys])
    result = assert_acts_as_live(checkpoint("dqn", observations, CHOICE, sizes=SMALL), "2nd try (é).c", observations)
    arguments = re.findall(r"const float (\w+)", Path(result["header"]).read_text())
    assert result["function"] == "policy_2nd_try_act" and arguments[4:] == ["obs_x_y", "obs_x_y_2", "obs_X_Y_3", "obs"]


def test_a_tables_columns_are_listed(monkeypatch):
    monkeypatch.setattr(Policy, "origin", {"obs": AWKWARD[:3]})
    source = checkpoint("dqn", VECTOR, CHOICE, sizes=SMALL)
    result = assert_acts_as_live(source, "policy.c", VECTOR)
    listed = re.findall(r"^ \*   \[\d\] (\".*)", Path("policy.h").read_text(), re.MULTILINE)
    assert list(map(json.loads, listed)) == result["columns"] == AWKWARD[:3]


def test_two_policies_link_into_one_cpp_program_and_a_stale_header_is_noticed():
    obs, expected = np.float32([1003, 996, 1001]), []
    for name, actions in (("left", CHOICE), ("right", spaces.Discrete(7, start=10))):
        exported(source := checkpoint("dqn", VECTOR, actions, sizes=SMALL), f"{name}.c")
        expected.append(str(ding_like.load_policy(source)(obs)))
        run(tool("gcc"), *C99, "-c", f"{name}.c")
    Path("main.cpp").write_text("""
        #include <cstdio>
        #include "left.h"
        #include "left.h"
        #include "right.h"
        int main() {
          left_scratch one; right_scratch other;
          const float obs[LEFT_OBS_SIZE] = {1003, 996, 1001};
          int64_t actions[2];
          left_act(&one, obs, &actions[0]);
          right_act(&other, obs, &actions[1]);
          std::printf("%d %d", int(actions[0]), int(actions[1]));
        }
    """)
    run(tool("g++"), "-std=c++11", *STRICT, "main.cpp", "left.o", "right.o")
    assert run("./a.out").split() == expected
    old = Path("right.h").read_bytes()
    exported(checkpoint("dqn", VECTOR, CHOICE, sizes=SMALL), "right.c", "--force")
    Path("right.h").write_bytes(old)
    with pytest.raises(AssertionError, match="The header is from another export"):
        run("gcc", "-c", "right.c")


class Layers(nn.Module):
    """Each `kind` ends in a few numbers, so that a wrong one anywhere shows in the action."""

    def __init__(self, obs_shape=None, action_shape=None, action_space=None, kind="convolutions"):
        super().__init__()
        self.kind, self.sigma = kind, nn.Parameter(torch.ones(2))
        self.strided = nn.Conv2d(2, 4, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
        self.line, self.cube = nn.Conv1d(4, 3, 3, padding=1, bias=False), nn.Conv3d(1, 2, 2, padding=(1, 0, 0))
        self.norm, self.batch_norm = nn.LayerNorm(7), nn.BatchNorm2d(2)
        self.lstm, self.attention = nn.LSTM(7, 3, batch_first=True), nn.MultiheadAttention(7, 1, batch_first=True)
        self.batch_norm.running_mean += 0.3
        self.register_buffer("mix", torch.randn(1000, 2) / 10)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, obs):
        features = torch.cat([each.flatten(1).float() for each in getattr(self, self.kind)(obs)], 1)
        mu = features @ self.mix[: features.shape[1]]
        return (mu, self.sigma), mu[:, 0]

    def convolutions(self, x):
        return self.strided(x), self.line(self.strided(x).flatten(2)), self.cube(x[:, None])

    def pools(self, x):
        return (
            functional.max_pool2d(x - 9, 3, 2, 1, ceil_mode=True),
            functional.max_pool1d(x.flatten(2), 4, dilation=2),
            functional.max_pool3d(x[:, None], 2),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            functional.avg_pool1d(x.flatten(2), 5, padding=2),
            functional.avg_pool3d(x[:, None], (1, 2, 3)),
            functional.adaptive_avg_pool2d(x, (4, 3)),
            functional.adaptive_avg_pool2d(x, 1),
        )

    def orders(self, x):
        ties = x.round()
        return *ties.sort(dim=2, stable=True), *ties.sort(dim=-1, descending=True, stable=True), *x.topk(2, 2)

    def arithmetic(self, x):
        whole, square = (x.abs() * 9).to(torch.uint8), x[:, :, :, :6].double()
        activations = functional.gelu(x), functional.elu(x), functional.softplus(x), x.softmax(2), self.norm(x)
        integers = (whole >= 0).sum(3), whole.amax(1), whole.long().clamp(3, 9).cumsum(2) / 9, (x > 1).any(1)
        folds = x.sum(1), x.amin(2), x.std(3), x.flip(2)[:, 0], square @ square, self.batch_norm(x)
        return *activations, *integers, *folds

    def sequences(self, x):
        steps = x[:, 0]
        chosen = torch.distributions.Categorical(logits=steps).probs.argmax(2)
        return self.lstm(steps)[0], self.attention(steps, steps, steps)[0], functional.one_hot(chosen // 2, 4)

    def lookups(self, x):
        return [self.mix[x[:, 0, 0].abs().long()]]

    def bessel(self, x):
        return [torch.special.bessel_j0(x)]

    def noisy(self, x):
        return [x + 1e-9 * torch.rand_like(x)]

    def counting(self, x):
        return [x + 0 * self.calls.add_(1)]

    def positions(self, x):
        return functional.max_pool2d(x, 2, return_indices=True)

    def selecting(self, x):
        return [x * (len(x[x > 0]) > 0)]

    def numpy(self, x):
        return [torch.from_numpy(np.tanh(x.detach().numpy()))]


GRID, FREE = spaces.Box(-2, 2, (2, 6, 7)), spaces.Box(-np.inf, np.inf, (2,))


def with_layers(kind):
    torch.manual_seed(0)
    source = checkpoint("ppo", GRID, FREE, Layers(kind=kind), obs_norm=False)
    return source, f"policy.model.type={__name__}:Layers", f"policy.model.kind={kind}"


@pytest.mark.parametrize(
    "kind",
    [
        "convolutions",
        "pools",
        "orders",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("arithmetic", "sequences")),
    ],
)
def test_layers_become_plain_loops(kind):
    source, *overrides = with_layers(kind)
    assert_acts_as_live(source, "policy.c", GRID, *overrides, model=Layers(kind=kind), rows=4, steps=1)


def test_an_index_out_of_range_reads_the_first_row():
    source, *overrides = with_layers("lookups")
    act = compiled("policy.c", exported(source, "policy.c", *overrides))
    first, second, far = act({"obs": np.float32([np.full(GRID.shape, each) for each in (0, 1, 1e9)])})[
        "action"
    ].tolist()
    assert far == first != second


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("bessel", "no C for the operation aten::special_bessel_j0. Export to a .pt2"),
        ("noisy", "no C for the operation aten::rand"),
        ("counting", "changes one of its own tensors, with aten::add_"),
        ("positions", "no C for the operation aten::max_pool2d_with_indices"),
        ("selecting", "no C for the operation aten::index"),
        ("numpy", "PPOPolicy with Layers cannot be traced"),
    ],
)
def test_what_has_no_c_is_refused_by_name(kind, reason):
    source, *overrides = with_layers(kind)
    assert reason in refused("export", source, "--out", "policy.c", *overrides) and files() == {source}


def test_a_file_that_fails_the_check_leaves_the_old_pair():
    source = checkpoint("dqn", VECTOR, CHOICE, Own(habit="count"))
    for name in ("policy.c", "policy.h"):
        Path(name).write_text("old")
    assert "acts differently on" in refused(
        "export", source, "--out", "policy.c", "--force", OWN, "policy.model.habit=count"
    )
    assert Path("policy.c").read_text() == Path("policy.h").read_text() == "old"


def test_the_header_is_not_overwritten_and_bad_requests_name_their_cure(monkeypatch):
    source = checkpoint("dqn", VECTOR, CHOICE, sizes=SMALL)
    Path("policy.h").write_text("mine")
    assert "policy.h already exists" in refused("export", source, "--out", "policy.c")
    assert Path("policy.h").read_text() == "mine"
    Path("other.h").mkdir()
    assert "other.h is a folder" in refused("export", source, "--out", "other.c", "--force")
    for name in ('a"b.c', "a??=.c", "math.c", "signal.c", "Stdio.c"):
        assert "Choose a name such as policy.c" in refused("export", source, "--out", name)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "checked before it is written, but CC=no-such-compiler" in refused("export", source, "--out", "a.c")
    assert files() == {source, "policy.h", "other.h"}


@pytest.mark.slow
def test_a_trained_run_says_which_env_it_faces_and_holds_the_wrappers():
    wrappers = "env.env_wrapper=[{type: RescaleAction, kwargs: {min_action: 0, max_action: 1}}]"
    succeed(
        "train", write_config(), "policy={type: ddpg}", "env.env_id=Pendulum-v1", "env.n_evaluator_episode=0", wrappers
    )
    assert "--faces" in refused("export", "run", "--out", "raw.c")
    obs, actions = np.float32([[0.6, 0.8, 2]]), {}
    for side in ("raw", "wrapped"):
        result = exported("run", f"out/{side}.c", "--faces", side)
        actions[side] = compiled(f"out/{side}.c", result)({"obs": obs})["action"]
        assert f'#define {side.upper()}_FACES "{side}"' in Path(f"out/{side}.h").read_text()
    np.testing.assert_allclose(actions["raw"], 4 * actions["wrapped"] - 2, atol=1e-6)
    lines = succeed("export", "run", "--out", "policy.c", "--faces", "raw").splitlines()
    assert "kB) and policy.h from run/" in lines[0] and lines[1] == "  input   obs: float32 [3]"


def test_the_program_of_the_docs_builds_and_prints_the_policys_action():
    page = (ROOT / "docs/how-to/deploy.md").read_text(encoding="utf-8")
    source = checkpoint("dqn", spaces.Box(-1, 1, (4,)), spaces.Discrete(50), sizes=SMALL, obs_norm=False)
    exported(source, "policy.c")
    Path("main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    build, start = re.search(r"```bash\ncc (.*)\n(.*)\n```", page).groups()
    run(tool("cc"), *build.split())
    assert int(run(start)) == ding_like.load_policy(source)(np.float32([0.01, -0.2, 0.03, 0.3]))


def test_a_failed_sensor_is_reported_and_leaves_the_action_and_the_state():
    exported(checkpoint("recurrent_ppo", VECTOR, LOPSIDED, sizes=SMALL), "policy.c")
    Path("main.c").write_text("""
        #include <math.h>
        #include <stdio.h>
        #include "policy.h"
        int main(void) {
          static policy_scratch scratch;
          const float readings[] = {NAN, INFINITY, -INFINITY, -1000};
          for (int i = 0; i < 4; i++) {
            float obs[] = {1000, 1000, readings[i]}, state[POLICY_STATE_SIZE] = {7}, action[POLICY_ACTION_SIZE] = {77};
            int failed = policy_act(&scratch, obs, state, action);
            printf("%d%d%d ", failed, state[0] == 7, action[0] == 77);
          }
        }
    """)
    run(tool("gcc"), *C99, "-O2", "main.c", "policy.c", "-lm")
    assert run("./a.out").split() == ["111", "111", "111", "000"]


def test_a_depth_cameras_integers_go_in_and_integers_come_out():
    observations, actions = spaces.Box(990, 1010, (3,), np.uint16), spaces.Box(-100, 100, (2,), np.int8)
    assert_acts_as_live(checkpoint("ppo", observations, actions, sizes=SMALL), "policy.c", observations)


@pytest.mark.slow
def test_it_builds_for_a_microcontroller_and_acts_alike_on_a_32_bit_arm():
    zig, source = (
        zig_command() or pytest.skip("needs ziglang"),
        checkpoint("recurrent_ppo", VECTOR, LOPSIDED, sizes=SMALL),
    )
    exported(source, "policy.c")
    for target in (
        "thumb-freestanding-eabihf -mcpu=cortex_m4",
        "thumb-freestanding-eabi -mcpu=cortex_m0",
        "riscv32-freestanding",
    ):
        run(*zig, "-target", *target.split(), *C99, "-Wdouble-promotion", "-Os", "-c", "policy.c")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "policy.h"
        int main(void) {
          static policy_scratch scratch;
          float state[POLICY_STATE_SIZE] = {0};
          for (int step = 0; step < 12; step++) {
            const float obs[] = {1000 + step % 5 * 4, 1010 - step * 2, 990 + step * step % 19};
            float action[POLICY_ACTION_SIZE];
            policy_act(&scratch, obs, state, action);
            printf("%.9g %.9g ", action[0], action[1]);
          }
        }
    """)
    run(*zig, "-target", "arm-linux-musleabihf", "-O2", "main.c", "policy.c", "-o", "arm")
    live = ding_like.load_policy(source)
    steps = [np.float32([1000 + step % 5 * 4, 1010 - step * 2, 990 + step * step % 19]) for step in range(12)]
    live.reset()
    expected = np.ravel([live(obs) for obs in steps])
    np.testing.assert_allclose(np.float32(run(tool("qemu-arm"), "arm").split()), expected, atol=1e-5)
    assert np.ptp(expected[::2]) > 1e-3
