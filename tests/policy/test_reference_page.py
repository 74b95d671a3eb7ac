import re

from tests.paths import ROOT

POLICIES = (ROOT / "docs" / "policies.md").read_text(encoding="utf-8")


def test_the_examples_run():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", POLICIES, re.DOTALL)), namespace)
    assert namespace["policy"].update_count == 4
