import os
import shutil
import subprocess

import pytest

from support import networks, tiny_gguf
from support.service import BINARY, Server


@pytest.fixture(scope="session", autouse=True)
def without_the_users_settings():
    for name in ("BINARY", "CACHE", "SERVER", "TOKEN"):
        os.environ.pop(f"QUANTPLAN_{name}", None)


@pytest.fixture(scope="session")
def small():
    """The parts of a request that takes a fraction of a second."""
    return {
        "model": networks.small().SerializeToString(),
        "calib": networks.npy(networks.samples()),
    }


@pytest.fixture
def folder(tmp_path, small):
    """Holds model.onnx and calib.npy."""
    (tmp_path / "model.onnx").write_bytes(small["model"])
    (tmp_path / "calib.npy").write_bytes(small["calib"])
    return tmp_path


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with tiny.gguf and text.txt, which no test may change."""
    shared = tmp_path_factory.mktemp("tiny")
    tiny_gguf.TinyModel(blocks=1, heads=2, key_heads=1, head_size=16).write(shared / "tiny.gguf")
    (shared / "text.txt").write_text(tiny_gguf.text(150))
    return shared


@pytest.fixture
def language(folder, tiny):
    """The test's own folder, with copies of those."""
    return shutil.copytree(tiny, folder, dirs_exist_ok=True)


@pytest.fixture
def cli(folder):
    """Runs quantplan in that folder."""

    def run(*arguments):
        command = [BINARY, *map(str, arguments)]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that need no settings of their own."""
    shared = Server(tmp_path_factory.mktemp("shared"))
    yield shared
    shared.kill()


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*flags, **settings):
        servers.append(Server(tmp_path / f"server{len(servers)}", *flags, **settings))
        return servers[-1]

    yield start
    for started in servers:
        started.kill()


@pytest.fixture(scope="session")
def profile(server, small):
    job = server.post("/plan", **small, target="generic").headers["Location"]
    return server.http.get(f"{job}/files/profile.json").content
