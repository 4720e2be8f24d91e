"""A job's files. A language model may be larger than the memory, so it stays on disk."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

LARGE_FILE = "model.gguf"


class FilesOnDisk(Mapping[str, bytes]):
    """Bytes by name, each read when it is asked for, from a folder that lasts as long as this."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="quantplan-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise KeyError(name)
        return (self.folder / name).read_bytes()

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(path.name for path in self.folder.iterdir() if path.is_file()))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot count on the folder, so a pickle holds the bytes."""
        return dict, (dict(self),)
