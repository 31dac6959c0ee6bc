import json
import re
import shlex
import signal
import socket
import stat

import psutil
import pytest

from tests.cli.running import ROOT
from tests.support.processes import alive, descendants
from tests.support.waiting import PATIENCE, block_until

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def systemd(user):
    """The receiving end of systemd's notifications."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(user.folder / "notify"))
        receiver.settimeout(PATIENCE)
        user.env["NOTIFY_SOCKET"] = receiver.getsockname()
        yield receiver


def test_a_turn_outlives_its_client_and_then_nothing_is_left(user):
    server = user.serve("--grace", "1", "--workers", "1")
    command = f"sleep 100 & echo $! >job; seq 15; {WAIT_FOR_GO}; seq 16 30"
    client = user.start("send", "build", command)
    assert client.stdout.readline() == "1\n"
    client.kill()
    job = int((user.folder / "job").read_text())

    assert "turn" in user.run("why", "build").stdout.splitlines()[0]
    tail = user.start("tail", "build", "--from-start")
    lines = [tail.stdout.readline() for _ in range(15)]
    assert alive(job)
    (user.folder / "go").touch()
    lines += [tail.stdout.readline() for _ in range(15)]
    assert lines == [f"{number}\n" for number in range(1, 31)]

    block_until(lambda: not alive(job))
    block_until(lambda: user.json("why", "build")[0]["state"] == "hibernated")
    tail.send_signal(signal.SIGINT)
    assert tail.communicate() == ("", "")
    assert stat.S_IMODE((user.folder / "home").stat().st_mode) == 0o700
    assert "seq 15" not in server.log.read_text()


def test_sigterm_lets_a_turn_finish_and_leaves_no_process(user, systemd):
    server = user.serve("--workers", "1", "--drain", "never")
    assert systemd.recv(99).decode() == f"READY=1\nMAINPID={server.pid}"
    client = user.start("send", "a", f'echo "[$NOTIFY_SOCKET]"; {WAIT_FOR_GO}; echo done; exit 3')
    assert client.stdout.readline() == "[]\n"
    family = descendants(server.pid)

    server.terminate()
    assert systemd.recv(99) == b"STOPPING=1"
    (user.folder / "go").touch()
    assert (client.stdout.read(), client.wait()) == ("done\n", 3)
    assert server.wait() == 0
    assert family and not any(map(alive, family))
    assert not (user.folder / "home" / "remoor.sock").exists()


def test_a_second_ctrl_c_stops_waiting_for_turns(user):
    server = user.serve("--workers", "1", "--drain", "never")
    client = user.start("send", "a", "echo started; sleep 100")
    client.stdout.readline()
    family = descendants(server.pid)
    server.send_signal(signal.SIGINT)
    block_until(lambda: "signal again" in server.log.read_text())
    server.send_signal(signal.SIGINT)
    assert server.wait(PATIENCE) == 0
    block_until(lambda: not any(map(alive, family)))
    assert "Traceback" not in server.log.read_text()


def test_a_handoff_keeps_the_turn_and_tells_systemd_who_is_in_charge(user, systemd):
    old = user.serve("--workers", "1")
    systemd.recv(99)
    client = user.start("send", "a", f"echo before; {WAIT_FOR_GO}; echo after")
    assert client.stdout.readline() == "before\n"
    assert "another supervisor" in user.refused("serve")

    broken = ("serve", "no.such:agent", "--workers", "1", "--handoff")
    assert "no.such" in user.refused(*broken, env={"MAINPID": str(old.pid)})
    new = user.serve("--workers", "1", "--handoff")
    assert old.wait(PATIENCE) == 0
    (user.folder / "go").touch()
    assert (client.stdout.read(), client.wait()) == ("after\n", 0)

    told = [systemd.recv(99).decode()]
    while "READY" not in told[-1]:
        told.append(systemd.recv(99).decode())
    # The successor that could not start has said nothing.
    assert told == [f"MAINPID={new.pid}", f"READY=1\nMAINPID={new.pid}"]
    systemd.setblocking(False)
    with pytest.raises(BlockingIOError):
        systemd.recv(99)


def test_tcp_with_keys_and_tokens_from_files(user):
    [keys] = user.json("keygen", "--secret-key-file", "secret")
    assert keys.keys() == {"public"}
    assert stat.S_IMODE((user.folder / "secret").stat().st_mode) == 0o600
    assert "exists" in user.refused("keygen", "--secret-key-file", "secret")
    (user.folder / "tokens").write_bytes(b"\xef\xbb\xbf# ours\r\nacme:from-file\r\n")
    (user.folder / "mine").write_text("from-file\n")
    (user.folder / "remoor.toml").write_text(
        "agent = 'remoor.agents:Shell'\nlisten = 'tcp://127.0.0.1:0'\nworkers = 0\n"
        "store = 'none'\ntoken_file = 'tokens'\nsecret_key_file = 'secret'"
    )
    server = user.serve("--config", "remoor.toml", env={"REMOOR_TOKEN": "other:from-variable"})
    reach = ("--connect", server.address, f"--server-key={keys['public']}")

    sent = user.run("send", "a", 'echo "[$REMOOR_TOKEN]"', *reach, "--token-file", "mine")
    assert sent.stdout == "[]\n"
    assert user.json("ls", *reach, env={"REMOOR_TOKEN": "from-variable"}) == []
    assert "unauthorized" in user.refused("ls", *reach, "--token", "wrong")
    assert "from-" not in server.log.read_text()


def test_the_tutorials_agent_is_found_in_the_current_folder_and_served_over_http(user):
    pytest.importorskip("starlette")
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    [source] = re.findall(r"```python\n(# helper.py.*?)```", tutorial, re.DOTALL)
    (user.folder / "helper.py").write_text(source)
    [command] = re.findall(r"^remoor serve (.*--listen .*)$", tutorial, re.MULTILINE)
    lower_limit = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh"]
    arguments = shlex.split(command.replace(":8000", ":0"))
    server = user.serve(*arguments, "--workers", "1", before=lower_limit)

    assert psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 256
    block_until(lambda: f"console is at {server.address}/" in server.log.read_text())
    reach = ("--connect", server.address.replace("http", "ws") + "/v1/ws", "--token", "s3cret")
    chat = user.run("chat", "notes", *reach, input="buy milk\nforget\nyes\n")
    assert chat.stdout == "Noted. That makes 1.\nForgotten.\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("serve --grace soon", 2, "--grace must be a duration"),
        ("serve --max-sessions 0", 2, "max_sessions must be"),
        ("serve --grase 1", 2, "--grace"),
        ("serve --config missing.toml", 2, "cannot read missing.toml"),
        ("serve --listen tcp://127.0.0.1:0 --token t", 2, "only when named"),
        ("serve a:b --listen tcp://127.0.0.1:0", 2, "need a token"),
        ("serve a:b --token a:t --token b:t", 2, "given twice"),
        ("serve --listen carrier-pigeon", 1, "carrier-pigeon"),
        ("ls --connect carrier-pigeon", 1, "carrier-pigeon"),
        ("ls --timeout 0.1", 1, "unavailable"),
        ("send key", 2, "TEXT"),
    ],
)
def test_a_mistake_gets_one_clear_line(user, arguments, status, words):
    assert words in user.refused(*arguments.split(), status=status)


def test_client_commands_load_no_server_code(user):
    imports = user.run("ls", "--timeout", "0", status=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "remoor._cli" in loaded
    assert not loaded & {"pykka", "sqlite3", "starlette", "uvloop", "remoor.supervisor"}


def test_keygen_prints_a_pair(user):
    keys = json.loads(user.run("keygen", "--json").stdout)
    assert len(keys["public"]) == len(keys["secret"]) == 40
    assert keys["public"] != keys["secret"]


def test_several_agents_are_served_by_name(user):
    agents = ("talk=tests.cli.agents:talker", "sh=remoor.agents:Shell")
    user.serve(*agents, "--workers", "0", "--store", "none")
    assert user.run("send", "one", "echo hi").stdout.strip() == "ECHO HI"
    assert user.run("send", "two", "echo hi", "--agent", "sh").stdout.strip() == "hi"
    assert "conflict" in user.refused("chat", "two", "--agent", "talk")
    rows = [line.split() for line in user.run("ls").stdout.splitlines()]
    column = rows[0].index("AGENT")
    assert [row[column] for row in rows[1:]] == ["talk", "sh"]
