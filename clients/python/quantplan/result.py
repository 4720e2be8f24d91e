import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantplan.errors import InputError, QuantplanError

ANSWER_FILES = {"plan": "plan.json", "sweep": "sweep.json", "solve": "solution.json"}


def _is_earlier_result(path: Path) -> bool:
    """An ONNX file names its producer. Any other file is vouched for by the answer beside it."""
    if path.suffix == ".onnx":
        with path.open("rb") as model:
            return model.read(13).endswith(b"quantplan")
    if path.name == "solution.json":
        return b'"status"' in path.read_bytes()
    profile = path.with_name("profile.json")
    return profile.is_file() and b'"model_hash"' in profile.read_bytes()


class Result(dict[str, Any]):
    """The JSON answer, with the job's files by name in `files`."""

    def __init__(self, kind: str, files: Mapping[str, bytes]) -> None:
        super().__init__(json.loads(files[ANSWER_FILES[kind]]))
        self.files = dict(files)

    @property
    def model(self) -> bytes:
        """The quantized model."""
        for name in ("model.onnx", "model.tflite"):
            if name in self.files:
                return self.files[name]
        raise QuantplanError("there is no model: only a plan made from a model has one")

    @property
    def profile(self) -> bytes:
        """The measurements. Given as the model, they yield other plans at once."""
        return self.files["profile.json"]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files. They replace earlier ones only once all are written.

        Raises InputError, and writes nothing, if one would replace a file of the user's.
        """
        for name, content in self.files.items():
            path = Path(folder, name)
            if path.exists() and path.read_bytes() != content and not _is_earlier_result(path):
                raise InputError(f"saving would overwrite {path}, which quantplan did not write")
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=folder) as staging:
            for name, content in self.files.items():
                Path(staging, name).write_bytes(content)
            for name in self.files:
                Path(staging, name).replace(Path(folder, name))
