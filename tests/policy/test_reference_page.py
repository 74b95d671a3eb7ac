import re
from pathlib import Path

POLICIES = (Path(__file__).parents[2] / "docs" / "policies.md").read_text(encoding="utf-8")


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_the_examples_run():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", POLICIES, re.DOTALL)), namespace)
    assert namespace["policy"].update_count == 4
