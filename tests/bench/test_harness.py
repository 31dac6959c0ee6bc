import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from click.testing import CliRunner

import remoor
from bench import processes
from bench.__main__ import main
from bench.agent import agent
from bench.catalog import SCENARIOS
from bench.harness import ROOT

BENCH = [sys.executable, "-m", "bench"]


def bench(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "REMOOR_TEST_POSTGRES"}
    return subprocess.run(
        [*BENCH, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


def test_a_tiny_run_measures_every_process_and_says_what_it_skipped(tmp_path):
    output = tmp_path / "run.json"
    systems = ["remoor", "relay", "websockets", "socketio", "threads"]
    only = ",".join([*systems, "remoor-direct"])
    done = bench(
        "stream", "forward", "--only", only, "--scale=0.004", "--repeats=1", "--json", output
    )
    assert done.returncode == 0, done.stderr
    assert "skipped: give --postgres" in done.stdout
    results = json.loads(output.read_text())["scenarios"]["stream"]
    assert list(results) == systems
    for result in results.values():
        [sample] = result["samples"]
        figures, seen = sample["figures"], sample["processes"]
        assert figures["events"] >= 400
        assert {"client", "server"} <= {process["name"] for process in seen}
        assert figures["cpu_s"] == pytest.approx(sum(process["cpu_s"] for process in seen))
        assert not any(psutil.pid_exists(process["pid"]) for process in seen if process["pid"])
    assert len(results["remoor"]["samples"][0]["processes"]) > 2, "the worker counts too"


def test_ctrl_c_leaves_no_process_behind():
    command = [*BENCH, "stream", "--only=remoor", "--scale=100"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as harness:
        try:
            # The client, the supervisor, a keeper and its worker.
            while len(family := psutil.Process(harness.pid).children(recursive=True)) < 4:
                assert harness.poll() is None
                time.sleep(0.05)
        finally:
            harness.send_signal(signal.SIGINT)
    assert harness.returncode == 1
    assert [process for process in family if process.is_running()] == []


def test_a_server_that_cannot_start_fails_the_run(tmp_path):
    done = bench("failover", f"--postgres=postgresql:///none?host={tmp_path}")
    assert done.returncode == 1
    assert "failed: RuntimeError: node-0 did not start" in done.stdout
    assert "the end of node-0.log" in done.stderr


def test_ray_is_refused_wherever_there_is_more_than_loopback(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(RuntimeError, match="nothing but loopback"):
        processes.require_only_loopback()


def test_a_system_that_the_scenario_lacks_is_a_usage_error():
    done = CliRunner().invoke(main, ["reap", "--only", "websockets"])
    assert done.exit_code == 2
    assert "--only takes remoor here, not 'websockets'" in done.output


async def test_the_load_generator_completes_every_turn_through_reconnect_storms():
    job = json.dumps({"id": 0, "events": 3, "size": 5, "interval": 0.1})
    async with remoor.Supervisor(agent, listen=["tcp://127.0.0.1:0"], auth={"t": "a"}) as server:
        done = await asyncio.to_thread(
            bench,
            *("load", "--connect", server.addresses[0], "--token=t", "--input", job, "--json"),
            *("--connections=3", "--sessions=4", "--rate=30", "--duration=1", "--storm-every=0.3"),
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        async with server.connect("a") as client:
            assert await client.sessions() == []
    summary = json.loads(done.stdout)
    assert summary["sent"] > 10 and summary["storms"] > 0
    assert summary["outcomes"] == {"completed": summary["sent"]}
    assert summary["outputs"] == 3 * summary["sent"]


@pytest.mark.long
def test_chats_stream_on_each_route_and_on_the_plain_peer():
    systems = ["remoor-sqlite", "remoor-websocket", "remoor-ai-sdk", "starlette"]
    done = bench("chat-200", f"--only={','.join(systems)}", "--scale=0.02", "--repeats=1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("µs server CPU/token;") == len(systems)


def test_every_noisy_tenant_does_its_work_beside_the_quiet_one():
    loads = [name for name in SCENARIOS if name.startswith("quiet-")]
    done = bench(*loads, "--only=remoor-sqlite", "--scale=0.01", "--repeats=1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("ms at worst") == len(loads)
