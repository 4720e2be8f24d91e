import json
import os
import pty
import re
import signal
import subprocess
import time

import pytest

from support import networks
from support.service import BINARY, ROOT


def test_a_terminal_sees_the_time_left_and_ctrl_c_leaves_nothing(folder):
    (folder / "slow.onnx").write_bytes(networks.laborious())
    screen, terminal = pty.openpty()
    command = [BINARY, "plan", "slow.onnx", "-o", "out"]
    with subprocess.Popen(command, cwd=folder, stderr=terminal, stdout=subprocess.PIPE) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"\[#* +\] \d+/\d+, \d+ (s|min).* left", shown):
            shown += os.read(screen, 1000)

        process.send_signal(signal.SIGINT)

        assert process.wait(10) == -signal.SIGINT
        assert process.stdout.read() == b""
    assert not (folder / "out").exists()


def test_ctrl_c_does_not_cut_the_writing_short(folder, cli):
    cli("plan", "model.onnx", "-o", "whole")
    for attempt in range(3):
        output = folder / f"out{attempt}"
        with subprocess.Popen([BINARY, "plan", "model.onnx", "-o", output], cwd=folder) as process:
            while not output.exists() and process.poll() is None:
                time.sleep(0)
            process.send_signal(signal.SIGINT)

        assert sorted(os.listdir(output)) == sorted(os.listdir(folder / "whole"))


def test_the_cache_is_reused_and_trims_only_its_own_files(cli, folder):
    os.utime(folder / "calib.npy", (0, 0))
    command = ("plan", "model.onnx", "--calib=calib.npy", "--cache=.", "--json")

    def measurement():
        return json.loads(cli(*command).stdout)["measurement"]

    assert [measurement(), measurement()] == ["fresh", "cached"]
    for path in folder.glob("quantplan-measurements/*"):
        os.utime(path, (0, 0))
    assert measurement() == "fresh"


@pytest.mark.parametrize("command", ["", "plan", "sweep", "inspect", "solve", "batch", "serve"])
def test_help_has_an_example(cli, command):
    done = cli(*command.split(), "--help")
    assert done.returncode == 0
    assert re.search(rf"Examples?:.*quantplan {command}", done.stdout, re.DOTALL)


def test_the_program_and_the_python_client_have_one_version(cli):
    program, version = cli("--version").stdout.split()
    assert program == "quantplan"
    assert f'version = "{version}"' in (ROOT / "clients/python/pyproject.toml").read_text()
