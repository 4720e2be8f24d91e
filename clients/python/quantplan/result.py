import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantplan.errors import QuantplanError

ANSWER_FILES = {"plan": "plan.json", "sweep": "sweep.json", "solve": "solution.json"}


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
        """Write the files. They replace earlier ones only once all are written."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=folder) as staging:
            for name, content in self.files.items():
                Path(staging, name).write_bytes(content)
            for name in self.files:
                Path(staging, name).replace(Path(folder, name))
