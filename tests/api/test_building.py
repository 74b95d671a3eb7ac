"""The house of the tutorial, and what the tutorial learns in it."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from dizoo.building import House
from tests.paths import ROOT
from tests.test_docs import BLOCK

TUTORIAL = BLOCK.search((ROOT / "docs/tutorials/building.md").read_text())[3]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_house_pays_for_what_it_draws_and_its_battery_loses_some():
    check_env(house := House(weather=0), skip_render_check=True)
    house.reset(seed=0)
    # At midnight a kWh costs 0.12, and it is 4 + 4 cos(15 h) = 1.17 degrees. The house draws 0.5 + 2 + 3 kW.
    obs, reward, *_, info = house.step(np.float32([2, 3]))
    assert info == pytest.approx({"cost": 5.5 * 0.12, "discomfort": 0}, abs=1e-4) and reward == -info["cost"]
    assert obs["now"] == pytest.approx([21 + 1 - 0.06 * (21 - 1.17), 3 * 0.95], abs=1e-2)
    # The battery gives back only 2.85 * 0.95 kWh, of which all but 0.5 are sold.
    obs, *_, info = house.step(np.float32([0, -3]))
    assert info["cost"] == pytest.approx(-0.04 * (2.85 * 0.95 - 0.5), abs=1e-4)
    assert obs["now"][1] == pytest.approx(0, abs=1e-6) and info["discomfort"] == pytest.approx(20 - obs["now"][0], 1e-4)


@pytest.mark.slow
def test_the_tutorial_beats_its_rule_in_forty_lines():
    assert len(TUTORIAL.splitlines()) <= 40
    exec(TUTORIAL, names := {"__name__": "__main__"})
    assert names["scores"].difference["cost"].high < 0 and names["scores"].discomfort_mean < 0.5
    assert Path("house.h").is_file()
