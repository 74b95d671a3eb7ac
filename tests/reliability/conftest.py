import sys
from pathlib import Path

# The commands in benchmarks/ import each other as scripts do.
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
