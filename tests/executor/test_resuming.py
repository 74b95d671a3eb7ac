"""A compiled run that goes on with other code than it began with says so."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ding_like
from ding_like.executor.c import toolchain
from ding_like.executor.c.flags import this_machine
from tests.entry.support import TINY, result_of, succeed, write_config
from tests.executor.compilers import needs_compiler
from tests.paths import FIXTURES

pytestmark = needs_compiler
INDUCTOR = "The run began with an earlier release, which compiled with Inductor. Compiled steps may round differently."


def stored_by_inductor(run):
    """`compiled` had compiled both steps. `waiting` had made 19,897 of the 20,000 eager calls that came first."""
    zipfile.ZipFile(FIXTURES / "inductor_v2.zip").extractall()
    return json.loads(Path(run, "expected.json").read_text())


def assert_goes_on_as_it_did(run, expected):
    succeed("resume", run, f"max_env_step={expected['resume_to']}", "env.stop_value=1e10")
    weights = ding_like.load_policy(f"{run}/ckpt/final.pth.tar").policy.model.state_dict()
    for name, values in expected["weights_after_resume"].items():  # An update moves a weight by up to 1e-3.
        np.testing.assert_allclose(weights[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("run", ["compiled", "waiting"])
def test_a_run_of_inductors_goes_on_in_c(run, caplog):
    expected = stored_by_inductor(run)
    assert_goes_on_as_it_did(run, expected)
    assert caplog.messages.count(f"This resume is inexact. {INDUCTOR}") == 1 and "eagerly" not in caplog.text
    assert result_of(run)["inexact_resume"].count(INDUCTOR) == 1
    caplog.clear()
    succeed("resume", run, f"max_env_step={expected['resume_to'] + 100}")
    assert "inexact" not in caplog.text and result_of(run)["inexact_resume"].count(INDUCTOR) == 1


def test_it_is_inexact_without_a_c_compiler_too(monkeypatch, caplog):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert_goes_on_as_it_did("compiled", stored_by_inductor("compiled"))
    assert "Running eagerly, because CC=no-such-compiler" in caplog.text
    assert result_of("compiled")["inexact_resume"].count(INDUCTOR) == 1


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("change", ["compiler", "processor", "no compiler"])
def test_what_may_change_the_bits_is_reported(change, monkeypatch, caplog):
    with monkeypatch.context() as then:
        if change == "compiler":
            older = toolchain.require_compiler()._replace(version="gcc 9.1.0")
            then.setattr(toolchain, "require_compiler", lambda: older)
        elif change == "processor":
            then.setattr(toolchain, "this_machine", lambda: this_machine()._replace(vectors="MMX"))
        began = toolchain.describe()
        succeed("train", write_config(TINY), "runtime.executor=compiled")
    if change == "no compiler":
        monkeypatch.setenv("CC", "no-such-compiler")
    succeed("resume", "run", "max_env_step=96")
    assert "resume is inexact" in caplog.text
    reasons = result_of("run")["inexact_resume"]
    if change == "no compiler":
        assert "update ran compiled before, but now runs eagerly" in reasons
    else:
        assert reasons == [
            f"The run began with {began}, and now has {toolchain.describe()}. Compiled steps may round differently."
        ]
