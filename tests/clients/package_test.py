import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import networks
from support.service import ROOT

SOLVER_USER = """
#include <cstdio>
#include "solver/model.h"
#include "solver/request.h"
int main() {
  const gp::Result result = gp::Run({"minimize x + 4/x\\nlimit: x <= 10\\n"});
  std::printf("%.3f", result.points[0].solution.cost);
}
"""

CLIENT_USER = """
import sys
sys.modules.update(scipy=None, gpkit=None, cvxpy=None)
import quantplan
print(quantplan.__file__)
try:
    import quantplan.solver
except ImportError as error:
    print(error)
"""

WHEEL_USER = """
import quantplan, quantplan.solver
plan = quantplan.plan("model.onnx", calib="calib.npy", effort="fast")
print(plan["status"], quantplan.solver.solve("minimize x + 4/x\\n")["status"])
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def check_stands_alone(tree):
    example = tree / "share/quantplan/examples/fashion"
    command = [tree / "bin/quantplan", "plan", "model.onnx", "--calib=calib.npy", "--effort=fast"]
    assert json.loads(run("env", "-i", *command, "--json", cwd=example))["status"] == "ok"

    check_libraries(tree, tree / "share/quantplan/licenses")


def check_libraries(tree, notices):
    listing = run("env", "-i", "LD_TRACE_LOADED_OBJECTS=1", tree / "bin/quantplan")
    outside = {line.split()[0] for line in listing.splitlines() if str(tree) not in line}
    glibc = ("linux-vdso", "/lib", *(f"lib{name}.so" for name in ("c", "m", "dl", "rt", "pthread")))
    assert [name for name in outside if not name.startswith(glibc)] == []

    assert "| libspqr |" in (notices / "README.md").read_text()
    assert b"ggml authors" in (notices / "llama.cpp/LICENSE").read_bytes()
    assert [path.name for path in tree.glob("lib/quantplan/*llama*")] == []
    assert any(
        b"General Public License" in p.read_bytes() for p in notices.glob("libspqr/**/*.txt")
    )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The wheel lies beside it."""
    folder = tmp_path_factory.mktemp("packages")
    yield Path(run(ROOT / "dev", "package", folder, sys.executable))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def venv(archive):
    """A new virtual environment, with the wheel and what it depends on."""
    folder = archive.with_name("a venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (wheel,) = archive.parent.glob("*.whl")
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    run(*pip, "install", "--no-compile", wheel)
    return folder


def test_the_wheel_plans_its_example_with_nothing_on_the_path(venv):
    settings = {"cwd": venv / "share/quantplan/examples/fashion", "env": {"PATH": f"{venv}/bin"}}

    answer = run("quantplan", "plan", "model.onnx", "--calib=calib.npy", "--json", **settings)

    assert json.loads(answer)["status"] == "ok"
    assert run("python", "-c", WHEEL_USER, **settings) == "ok optimal"
    (package,) = venv.glob("lib/python*/site-packages/quantplan")
    check_libraries(package / "bundle", package / "licenses")
    assert list(package.glob("licenses/nanobind/*"))
    (metadata,) = package.parent.glob("quantplan-*.dist-info/WHEEL")
    python = f"cp3{sys.version_info.minor}"
    # docs/install.md promises this glibc.
    assert f"Tag: {python}-{python}-manylinux_2_34_x86_64\n" in metadata.read_text()


def test_the_wheels_binary_comes_after_the_users_choice_and_before_the_path(venv, tmp_path):
    other = tmp_path / "quantplan"
    other.write_text("""#!/bin/sh\necho '{"status": "other"}'\n""")
    other.chmod(0o755)

    def status(arguments="", **variables):
        call = f"quantplan.solve('minimize x + 4/x', {arguments})"
        script = f"import quantplan; print({call}['status'])"
        return run(venv / "bin/python", "-c", script, env={"PATH": tmp_path, **variables})

    assert status() == "optimal"
    assert status(QUANTPLAN_BINARY=other) == "other"
    assert status(f"binary='{other}'") == "other"


def test_exit_codes_and_signals_pass_through_the_wheels_command(venv, folder):
    command = venv / "bin/quantplan"
    for arguments, code in (["absent.onnx"], 2), (["model.onnx", "--max-weights=1"], 3):
        assert subprocess.run([command, "plan", *arguments], cwd=folder).returncode == code

    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([command, "targets"], stdout=writer).returncode == -signal.SIGPIPE
    os.close(writer)

    (folder / "slow.onnx").write_bytes(networks.laborious())
    slow = [command, "plan", "slow.onnx"]
    with subprocess.Popen(slow, cwd=folder, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM


def test_the_archive_runs_wherever_it_is_unpacked(archive, tmp_path):
    (tmp_path / "some where").mkdir()
    run("tar", "xf", archive, "-C", tmp_path / "some where")

    check_stands_alone(next((tmp_path / "some where").iterdir()))
    shutil.rmtree(tmp_path)


def test_an_installation_can_be_moved_and_has_the_solver_as_a_library(tmp_path):
    run(ROOT / "dev", "install", "first", cwd=tmp_path)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_stands_alone(prefix)

    (tmp_path / "user.cc").write_text(SOLVER_USER)
    search = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "quantplan-solver", env=search).split()
    run("g++", "-std=c++20", "user.cc", *flags, cwd=tmp_path)
    assert run("env", "-i", tmp_path / "a.out") == "4.000"
    shutil.rmtree(tmp_path)


def test_pip_installs_the_client_from_a_git_url_with_no_compiler(tmp_path):
    clone, tools, target = tmp_path / "clone", tmp_path / "tools", tmp_path / "target"
    shutil.copytree(ROOT / "clients/python", clone / "clients/python")
    for command in ("init", "add .", "-c user.name=a -c user.email=a@b commit --message=client"):
        run("git", *command.split(), cwd=clone)
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))

    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    )
    url = f"git+file://{clone}#subdirectory=clients/python"
    run(*pip, "--target", target, url, env={"PATH": str(tools)})

    assert (target / "quantplan/py.typed").exists()
    found, refusal = run(sys.executable, "-c", CLIENT_USER, cwd=target).splitlines()
    assert found == str(target / "quantplan/__init__.py")
    assert "./dev pip PYTHON" in refusal
