"""The value of `policy.model.encoder` in a complete config: text for files, and the user's object for this process."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ding_like.utils.registry import RUN_AS_A_FILE

if TYPE_CHECKING:
    from gymnasium import Space

ENCODER_KEY = ("policy", "model", "encoder")
FILE_KIND, FILE_VERSION = "encoder", 1
NOT_STORED = "<not stored: "
_FILE_NAME = re.compile(r"encoder-[0-9a-f]{12}\.pt")


class EncoderName(str):
    """A registered name, an import path, or the name of a file that lies beside the config.

    It never changes, so copies of a config share it.

    Attributes:
        source: The class, factory or module that it stands for, once that is at hand.
        space: That of the observations which reach the encoder, if it is known.
        stored: For a file's name, the file's content, or its path until it has been read.
    """

    source: Callable[..., object] | None
    space: "Space[Any] | None"
    stored: dict[str, Any] | Path | None

    def __new__(
        cls,
        text: str,
        source: Callable[..., object] | None = None,
        space: "Space[Any] | None" = None,
        stored: dict[str, Any] | Path | None = None,
    ) -> Self:
        name = super().__new__(cls, text)
        name.source, name.space, name.stored = source, space, stored
        return name

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def content(self) -> dict[str, Any]:
        from ding_like.utils.storage import load_file  # Reading a config must not import torch.

        assert self.stored is not None
        return load_file(self.stored, FILE_KIND, FILE_VERSION) if isinstance(self.stored, Path) else self.stored

    def save_in(self, folder: Path) -> None:
        """Write the file, if this names one. Its name comes from its content, so one that is there is right."""
        if self.stored is not None and not (folder / self).exists():
            from ding_like.utils.storage import save_file

            save_file(folder / self, FILE_KIND, FILE_VERSION, {"module": self.content()["module"]})


def is_encoder_file(value: object) -> bool:
    return isinstance(value, str) and bool(_FILE_NAME.fullmatch(Path(value).name))


def stands_for_an_object(value: object) -> bool:
    """Whether a stored config's encoder came from a script, which may well give it another name next time."""
    if not isinstance(value, str):
        return False
    return is_encoder_file(value) or value.startswith(NOT_STORED) or value.partition(":")[0] in RUN_AS_A_FILE
