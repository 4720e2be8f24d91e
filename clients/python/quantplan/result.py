import filecmp
import html
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantplan.errors import InputError, QuantplanError
from quantplan.files import LARGE_FILE, FilesOnDisk

ANSWER_FILES = {"plan": "plan.json", "sweep": "sweep.json", "solve": "solution.json"}


def _is_earlier_result(path: Path) -> bool:
    """An ONNX file names its producer. Any other file is vouched for by the answer beside it."""
    if path.suffix == ".onnx":
        with path.open("rb") as model:
            return model.read(13).endswith(b"quantplan")
    if path.name == "solution.json":
        return b'"status"' in path.read_bytes()
    if path.name == LARGE_FILE:
        plan = path.with_name("plan.json")
        size = f'"file_bytes": {path.stat().st_size},'.encode()
        return plan.is_file() and size in plan.read_bytes()
    profile = path.with_name("profile.json")
    return profile.is_file() and b'"model_hash"' in profile.read_bytes()


class Result(dict[str, Any]):
    """The JSON answer, with the job's files by name in `files`."""

    def __init__(self, kind: str, files: Mapping[str, bytes]) -> None:
        super().__init__(json.loads(files[ANSWER_FILES[kind]]))
        self.files = files if LARGE_FILE in files else dict(files)

    @property
    def model(self) -> bytes:
        """The quantized model. This reads a GGUF into memory, which `save` does not."""
        for name in ("model.onnx", "model.tflite", LARGE_FILE):
            if name in self.files:
                return self.files[name]
        raise QuantplanError("there is no model: only a plan made from a model has one")

    @property
    def profile(self) -> bytes:
        """The measurements. Given as the model, they yield other plans at once."""
        return self.files["profile.json"]

    @property
    def score(self) -> float | None:
        """What `score=` gave the quantized model. None for a plan that was made without it."""
        score = (self.get("accuracy") or {}).get("score")
        return score["value"] if score else None

    def _repr_html_(self) -> str | None:
        """The report, for a notebook. The frame keeps its styles in, and would run no script."""
        if "report.html" not in self.files:
            return None
        # Without a base of its own, a link within the report would load the notebook in the frame.
        base = '<base href="about:srcdoc">'
        page = self.files["report.html"].decode().replace("<title>", f"{base}<title>", 1)
        return (
            f'<iframe sandbox title="quantplan report" srcdoc="{html.escape(page)}"'
            ' style="width: 100%; height: 640px; border: 0"></iframe>'
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files. They replace earlier ones only once all are written.

        Raises InputError, and writes nothing, if one would replace a file of the user's.
        """
        for name in self.files:
            path = Path(folder, name)
            if path.exists() and not _is_earlier_result(path) and not self._is_saved_as(name, path):
                raise InputError(f"saving would overwrite {path}, which quantplan did not write")
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=folder) as staging:
            for name in self.files:
                self._write(name, Path(staging, name))
            for name in self.files:
                Path(staging, name).replace(Path(folder, name))

    def _is_saved_as(self, name: str, path: Path) -> bool:
        if isinstance(self.files, FilesOnDisk):
            return filecmp.cmp(self.files.folder / name, path, shallow=False)
        return path.read_bytes() == self.files[name]

    def _write(self, name: str, path: Path) -> None:
        if isinstance(self.files, FilesOnDisk):
            shutil.copyfile(self.files.folder / name, path)
        else:
            path.write_bytes(self.files[name])
