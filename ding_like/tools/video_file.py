"""Streaming frames through ffmpeg into an mp4 or a gif."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import numpy as np

from ding_like.paths import anchored
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.extras import import_extra
from ding_like.utils.files import refuse_existing

_LEAST_SIDE = 200
_FILTERS = {
    ".mp4": "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p",  # What players take, and that needs even sides.
    # A palette for each frame, as one for all would keep them all in memory. Viewers slow down a gif of over 50 fps.
    ".gif": "fps='min(source_fps,50)',split[a][b];"
    "[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}
_CODECS = {
    ".mp4": ("-c:v", "libx264", "-preset", "veryfast", "-movflags", "+faststart"),
    ".gif": ("-gifflags", "0"),  # ffmpeg finds what changed by comparing indices, though the palettes differ.
}


class VideoFile:
    """Use it in a `with` block. `path` is written only if the block ends well."""

    def __init__(self, path: Path, force: bool = False) -> None:
        self.path, self._given, self._force = anchored(path), path, force
        self.frames, self._kind = 0, path.suffix.lower()
        if self._kind not in _FILTERS or self.path.is_dir():
            raise ConfigError(f"Cannot write a video to {path}. Name a file that ends in .mp4 or .gif.")
        refuse_existing(self.path, force)
        self._ffmpeg = import_extra("imageio_ffmpeg", "video", "--video").get_ffmpeg_exe()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._aside = tempfile.TemporaryDirectory(".partial", ".", self.path.parent)
        except OSError as error:
            raise self._unwritable(error) from error
        self._draft, self._log = Path(self._aside.name, f"video{self._kind}"), Path(self._aside.name, "log")
        return self

    def write(self, frame: np.ndarray, fps: float) -> None:
        """Add RGB bytes, [H, W, 3]. The first frame fixes the size and the rate."""
        if self._process is None:
            self._shape, self._process = frame.shape, self._start(frame.shape[0], frame.shape[1], fps)
        if frame.shape != self._shape:
            raise EnvError(f"The env's frames change from {self._shape} to {frame.shape}. Let render() keep one size.")
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(frame.tobytes())
        except OSError as error:
            raise self._unwritable(self._failure(self._process) or error) from error
        self.frames += 1

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._aside:
            if self._process is None:
                return
            if kind is not None:
                self._process.kill()
            failure = self._failure(self._process)
            if kind is None and failure:
                raise self._unwritable(failure)
            if kind is None:
                refuse_existing(self.path, self._force)  # Recording takes long enough for another to have come.
                self._draft.replace(self.path)

    def _start(self, height: int, width: int, fps: float) -> subprocess.Popen[bytes]:
        zoom = -(-_LEAST_SIDE // max(height, width))  # Players would blur a grid of a few cells.
        filters = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor," * (zoom > 1) + _FILTERS[self._kind]
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", f"{fps:g}", "-i", "-"]
        command = [self._ffmpeg, "-v", "error", *source, "-vf", filters, *_CODECS[self._kind], str(self._draft)]
        with self._log.open("wb") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)

    def _failure(self, process: subprocess.Popen[bytes]) -> str:
        """Let ffmpeg finish, and return why it failed, if it did. imageio's writer would not tell of a full disk."""
        assert process.stdin is not None
        with contextlib.suppress(OSError):
            process.stdin.close()
        status, said = process.wait(), self._log.read_text(errors="replace").strip().partition("\n")[0]
        return f"ffmpeg ended with status {status} {said}".strip() if status else ""

    def _unwritable(self, reason: object) -> ConfigError:
        return ConfigError(f"Cannot write {self._given}: {reason}. Check the free space and the permissions.")
