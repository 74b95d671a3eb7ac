"""Finding the checkpoint and the config of a run that the user has named."""

from pathlib import Path
from typing import Any

from ding_like.config.files.readers import read_file
from ding_like.config.run_folder.folder import holds_run
from ding_like.utils.errors import CheckpointError, did_you_mean


def checkpoint_in(path: Path) -> Path:
    """Return a checkpoint itself, or the best one of a run or its ckpt folder: the final one if it never evaluated."""
    if not path.exists():
        raise CheckpointError(f"There is no run or checkpoint at {path}.{nearest_neighbour(path)}")
    if not path.is_dir():
        return path
    for name in ("eval.pth.tar", "final.pth.tar"):
        for folder in (path / "ckpt", path):
            if (folder / name).is_file():
                return folder / name
    if any(any(path.glob(f"{folder}tokenizer_config.json")) for folder in ("", "*/", "ckpt/*/")):
        raise CheckpointError(
            f"{path} holds a language model. Give `ding-like eval` the run's folder, and open its ckpt/best with "
            "transformers' from_pretrained."
        )
    raise CheckpointError(
        f"{path} has neither ckpt/eval.pth.tar nor ckpt/final.pth.tar. Name a run's folder or a checkpoint."
    )


def run_config(path: Path) -> dict[str, Any]:
    """Return a run's saved config. A checkpoint has none, even if it lies in a run's folder."""
    return dict(read_file(path / "config.yaml")[0]) if (path / "config.yaml").is_file() else {}


def nearest_neighbour(path: Path) -> str:
    """Return a sentence that offers a run or a checkpoint in place of `path`, which does not exist."""
    beside = [each for each in path.parent.glob("*") if each.name.endswith(".pth.tar") or holds_run(each)]
    return did_you_mean(path, map(str, beside))
