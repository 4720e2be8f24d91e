import json
import os
import shutil
import subprocess
import sys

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


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def check_stands_alone(tree):
    example = tree / "share/quantplan/examples/fashion"
    command = [tree / "bin/quantplan", "plan", "model.onnx", "--calib=calib.npy", "--effort=fast"]
    assert json.loads(run("env", "-i", *command, "--json", cwd=example))["status"] == "ok"

    listing = run("env", "-i", "LD_TRACE_LOADED_OBJECTS=1", tree / "bin/quantplan")
    outside = {line.split()[0] for line in listing.splitlines() if str(tree) not in line}
    glibc = ("linux-vdso", "/lib", *(f"lib{name}.so" for name in ("c", "m", "dl", "rt", "pthread")))
    assert [name for name in outside if not name.startswith(glibc)] == []

    notices = tree / "share/quantplan/licenses"
    assert "| libspqr |" in (notices / "README.md").read_text()
    assert b"ggml authors" in (notices / "llama.cpp/LICENSE").read_bytes()
    assert [path.name for path in tree.glob("lib/quantplan/*llama*")] == []
    assert any(
        b"General Public License" in p.read_bytes() for p in notices.glob("libspqr/**/*.txt")
    )


def test_the_archive_runs_wherever_it_is_unpacked(tmp_path):
    archive = run(ROOT / "dev", "package", tmp_path)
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
