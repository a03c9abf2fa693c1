"""The example app on a real SuperLink and SuperNodes, on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def stop(process):
    with suppress(psutil.NoSuchProcess):
        # Held still first, so that it starts nothing after its children are listed.
        process.suspend()
        for child in process.children():
            stop(child)
        process.kill()


@pytest.mark.slow
def test_the_example_learns_on_a_real_deployment(tmp_path):
    app, home = tmp_path / "app", tmp_path / "home"
    app.mkdir()
    home.mkdir()
    shutil.copy(ROOT / "examples" / "flower_app.py", app)
    page = (ROOT / "docs" / "guide" / "flower.md").read_text()
    (app / "pyproject.toml").write_text(re.search(r"(?s)# file: pyproject.toml\n(.*?)```", page)[1])
    link, *nodes = free_ports(4)
    address = f"127.0.0.1:{link}"
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{address}"\ninsecure = true\n'
    )
    environment = os.environ | {
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "no_proxy": "127.0.0.1",
        "PYTHONUNBUFFERED": "1",
    }
    log = tmp_path / "servers.log"

    with log.open("w") as output, ExitStack() as running:

        def start(program, port, *options):
            command = [PROGRAMS / program, "--insecure", "--host=127.0.0.1", f"--port={port}"]
            process = psutil.Popen(
                [*command, *options], env=environment, cwd=tmp_path, stdout=output, stderr=output
            )
            running.callback(process.wait)
            running.callback(stop, process)
            return process

        superlink, deadline = start("flower-superlink", link), time.monotonic() + 120
        while not any(c.status == psutil.CONN_LISTEN for c in superlink.net_connections()):
            assert superlink.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        for number, port in enumerate(nodes):
            config = f"--node-config=partition-id={number}"
            start("flower-supernode", port, f"--superlink={address}", config)
        run = subprocess.run(
            [PROGRAMS / "flwr", "run", app, "here", "--stream"],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        everything = superlink.children(recursive=True)

    told = run.stdout + run.stderr
    assert "learned [2.0, -1.0]" in told, told + log.read_text()
    assert "nodes rejected per round [1, 1]" in told
    assert "array 'weights' cannot be decoded" in told
    _, alive = psutil.wait_procs(everything, timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
