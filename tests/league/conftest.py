import pytest

pytest.importorskip("pettingzoo", reason="It needs the games extra.")
