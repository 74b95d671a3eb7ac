"""Arrays and long lists among a config's arguments are stored beside it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ding_like
from ding_like.config import load_config, save_config
from ding_like.config.run_folder.folder import is_as_saved
from ding_like.utils.errors import ConfigError
from tests.entry.support import TINY, refused, rows_of, succeed
from tests.paths import FIXTURES

YEAR = [hour % 24 / 7 for hour in range(8760)]
SCRIPT = """
import numpy as np
from tests.entry.support import TINY

env = dict(
    env_id="tests.envs.data_envs:Market",
    kwargs=dict(weight=np.array([0.5, 0.25], np.float32), prices=[float(hour % 3) for hour in range(8760)]),
    env_wrapper=[dict(type="tests.envs.data_envs:Shifted", kwargs=dict(by=np.array([1, 2], np.float32)))],
    n_evaluator_episode=1,
)
middleware = [dict(use="tests.envs.data_envs:Spending", args=dict(budget=np.array([1000.0])))]
main_config = TINY | dict(env=env, middleware=middleware, max_env_step=32)
"""
NAMES = ("env.env_id=tests.envs.data_envs:Market", "env.env_wrapper=[]")


def with_args(**args):
    return load_config(TINY | {"middleware": [{"use": "m:f", "args": args}]})


def saved(**args):
    save_config(with_args(**args), "c.yaml")
    return load_config("c.yaml").middleware[0]["args"]


def test_some_columns_of_a_record_array_come_back():
    table = np.array([(1, 0.5, 7), (2, 1.5, 8)], [("hour", "u1"), ("load", "f8"), ("price", "i8")])
    back = saved(columns=table[["price", "hour"]])["columns"]
    assert back.dtype.names == ("price", "hour") and back.tolist() == [(7, 1), (8, 2)]


def test_arrays_and_tensors_come_back_with_their_types():
    rng = np.random.default_rng(0)
    arrays = {
        "strided": rng.normal(size=(4, 6)).astype(np.float32)[::2, ::-1],
        "fortran": np.asfortranarray(rng.integers(9, size=(2, 3))),
        "scalar": np.array(np.nan),
        "empty": np.zeros((0, 3), bool),
        "text": np.array(["peak", "off"]),
        "times": np.arange("2020-01", "2020-04", dtype="datetime64[M]"),
        "table": np.array([(1, 2.5)], [("hour", "i4"), ("price", "f8")]),
    }
    back = saved(**arrays, nested={"rows": [arrays["text"], 1]}, tensor=torch.eye(2))
    for name, array in arrays.items():
        np.testing.assert_array_equal(back[name], array, strict=True)
        assert type(back[name]) is np.ndarray
        assert back[name].flags.writeable
    assert back["nested"]["rows"][0].tolist() == ["peak", "off"]
    assert torch.equal(back["tensor"], torch.eye(2))
    assert len(list(Path("config_data").iterdir())) == len(arrays) + 1  # Equal data are stored once.
    assert is_as_saved(Path("c.yaml"))


def test_long_arguments_leave_a_config_that_would_be_too_large(monkeypatch):
    args = {"year": YEAR, "pairs": tuple((hour, float("inf")) for hour in range(99)), "short": [1, 2]}
    args["by_day"] = [{"tuple": day, "load": np.ones(2)} for day in range(30)]
    back = saved(**args)
    np.testing.assert_equal(dict(back), args)
    assert type(back["pairs"][0]) is tuple
    assert len(text := Path("c.yaml").read_text()) < 3000
    assert "short: [1, 2]" in text
    monkeypatch.setattr("ding_like.config.run_folder.folder.LAST_SAVED", ())
    assert is_as_saved(Path("c.yaml"))


@pytest.mark.parametrize("value", [np.array([{}]), np.ma.array([1], mask=[True]), torch.ones(1, requires_grad=True)])
def test_what_would_need_pickle_or_come_back_changed_stays_a_live_object(value):
    with pytest.raises(ConfigError, match="live object"):
        saved(value=value)
    assert not Path("config_data").exists()


def test_a_changed_or_missing_file_is_named():
    saved(weight=np.ones(3))
    (path,) = Path("config_data").iterdir()
    for damaged in (path.read_bytes()[:-1] + b"\0", path.read_bytes()[:-8], b""):
        path.write_bytes(damaged)
        with pytest.raises(ConfigError, match=f"Cannot read .*{path.name}"):
            load_config("c.yaml")
    path.unlink()
    with pytest.raises(ConfigError, match=rf"middleware\.0\.args\.weight .*{path.name}"):
        load_config("c.yaml")
    assert load_config("c.yaml", ["middleware.0.args.weight=[1]"]).middleware[0]["args"]["weight"] == [1]


def test_stored_data_keeps_opening():
    kwargs = load_config(FIXTURES / "config_data_v1/config.yaml").middleware[0]["args"]
    np.testing.assert_array_equal(kwargs["weight"], np.array([[0.5, 0.25]], np.float32), strict=True)
    assert torch.equal(kwargs["tensor"], torch.arange(3))
    assert list(kwargs["hours"]) == [0] * 5000 + [(1, 2)]


def test_a_copied_run_is_scored_resumed_and_deployed_without_its_script(caplog):
    Path("market.py").write_text(SCRIPT)
    succeed("train", "market.py")
    assert "live object" not in caplog.text
    Path("market.py").unlink()
    shutil.move("run", "moved")
    # Four steps pay the prices 0, 1, 2 and 0, and each 0.75 for the weights.
    assert json.loads(succeed("eval", "moved", "--episodes", "1", "--json"))["return_mean"] == 6
    assert json.loads(succeed("eval", "moved/ckpt/final.pth.tar", "--json", *NAMES))["return_mean"] == 6
    succeed("resume", "moved", "max_env_step=64")
    assert [row["left"] for row in rows_of("moved", "info")] == [999, 998, 997, 996]
    assert ding_like.load_policy("moved", faces="raw")(np.zeros(2, np.float32)) in (0, 1)
    shutil.rmtree("moved/config_data")
    assert "config_data/" in refused("eval", "moved")


@pytest.mark.slow
def test_seeds_and_a_sweep_of_a_saved_config_get_its_data():
    pytest.importorskip("optuna")
    Path("market.py").write_text(SCRIPT)
    save_config(load_config("market.py"), "saved/market.yaml")
    Path("space.yaml").write_text("policy.discount_factor: [0.9, 0.99]")
    succeed("train", "saved/market.yaml", "--seeds", "0", "exp_name=seeds")
    succeed("sweep", "saved/market.yaml", "space.yaml", "--trials", "1", "exp_name=sweep")
    shutil.rmtree("saved")
    for path in ("seeds/base.yaml", "seeds/seed0/config.yaml", "sweep/best.yaml"):
        kwargs = load_config(path).env.kwargs
        assert (kwargs.weight.tolist(), len(kwargs.prices)) == ([0.5, 0.25], 8760)
