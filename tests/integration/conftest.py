import sys

from tests.paths import ROOT

# The commands in benchmarks/ import each other as scripts do.
sys.path.append(str(ROOT / "benchmarks"))
