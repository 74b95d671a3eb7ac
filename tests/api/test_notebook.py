"""Agents in a real Jupyter kernel."""

import re
import threading
import time
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.paths import ROOT


def client_for(notebook, monkeypatch):
    """The kernel listens on loopback, and keeps its files in the test's folder."""
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(Path("jupyter").absolute()))
    return nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3")


def shown(notebook, kind):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return [output.data[kind] for output in outputs if kind in output.get("data", ())]


def test_the_shipped_notebook_runs_with_bars_and_a_plot(monkeypatch):
    notebook = nbformat.read(ROOT / "dizoo/examples/first_agent.ipynb", 4)
    client_for(notebook, monkeypatch).execute()
    bars = shown(notebook, "text/html")
    assert [re.search(r'value="1.000".*step ([\d,]+)', bar)[1] for bar in bars] == ["10,240", "10,240", "20,480"]
    assert len(shown(notebook, "image/png")) == 1
    assert not [
        output for cell in notebook.cells for output in cell.get("outputs", ()) if output.get("name") == "stderr"
    ]
    cold, _, warm = map(float, re.findall(r"\[(\d[\d.e-]*) *\]", shown(notebook, "text/plain")[-1]))
    assert cold > 2 and warm < 1


@pytest.mark.slow
def test_the_stop_button_leaves_an_agent(monkeypatch):
    cells = [
        "import ding_like, pathlib",
        "agent = ding_like.PPO('CartPole-v1').learn(1e9, lambda ctx: pathlib.Path('begun').touch())",
        "agent.stop_reason, agent.env_step < agent.learn(1).env_step, agent.predict([0, 0, 0, 0]) in (0, 1)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    client = client_for(notebook, monkeypatch)

    def press():
        while not Path("begun").exists():
            time.sleep(0.05)
        client.km.provisioner.process.send_signal(2)

    threading.Thread(target=press, daemon=True).start()
    client.execute()
    assert shown(notebook, "text/plain")[-1] == "('interrupted', True, True)"
