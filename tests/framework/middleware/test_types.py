"""What an editor knows of `ctx.` and `mw.`."""

import ast
import re
import typing
from pathlib import Path

import pytest

import ding_like
from ding_like.framework import OfflineRLContext, OnlineRLContext
from ding_like.framework import middleware as stock

SCRIPT = """
from ding_like.framework import OnlineRLContext, middleware as mw

def mine(ctx: OnlineRLContext) -> None:
    reveal_type(ctx.trajectories)
    reveal_type(ctx.eval_value_std)
    reveal_type(ctx.run.limits)
    reveal_type(mw.Collector().collect(ctx).env_steps)
    mw.StepColector
"""


def test_every_key_that_stock_middleware_sets_is_declared_with_its_type():
    declared = typing.get_type_hints(OnlineRLContext) | typing.get_type_hints(OfflineRLContext)
    nodes = [
        node for file in Path(stock.__file__).parent.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    ]
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    keys = {node.attr for node in stores if ast.unparse(node.value) == "ctx"}
    assert {"trajectories", "warming_up", "eval_value_std"} <= keys <= declared.keys()
    assert [key for key in keys if declared[key] is typing.Any] == []


@pytest.mark.slow
def test_a_type_checker_knows_the_keys_and_the_middleware(monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(Path(ding_like.__file__).parent.parent))
    # Reading torch's types would take most of a minute.
    Path("mypy.ini").write_text("[mypy]\nfollow_imports = silent\nno_site_packages = True\n")
    report = api.run(["-c", SCRIPT])[0]
    revealed = [re.sub(r"\w+\.", "", each) for each in re.findall('Revealed type is "(.*)"', report)]
    assert revealed == ["Batch | None", "float", "dict[str, float]", "int"]
    assert re.findall("error: (.*?);", report) == ['Module has no attribute "StepColector"']
