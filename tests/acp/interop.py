"""acpx -> remoor acp -> remoor serve --acp -> hermes acp -> a stand-in for the model.

    python -m tests.acp.interop [--cache FOLDER]

Mid-turn, the client is killed and the supervisor is handed off. A new client must get the whole
reply. Needs Linux, Node.js 22.13 or newer, npm, `unshare` and `ip`. The two programs are installed
once into the cache. They then run in an empty home, in a network namespace with only loopback.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

ACPX, HERMES = "acpx@0.19.1", "hermes-agent[acp]==0.19.0"
ROOT = Path(__file__).parents[2]
REMOOR = [sys.executable, "-m", "remoor"]
PATIENCE = 180

STORY = [f"word{number} " for number in range(90)]
ASK_STORY, ASK_MEMORY = "Tell me the story.", "Do you remember it?"


class Model(ThreadingHTTPServer):
    """Speaks OpenAI's chat API. It tells the story in thirds, and waits before each."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Completions)
        self.thirds = threading.Semaphore(0)
        self.stories = 0

    def reply(self, messages):
        if ASK_STORY in str(messages[-1]["content"]):
            self.stories += 1
            for number, word in enumerate(STORY):
                if number % 30 == 0 and not self.thirds.acquire(timeout=PATIENCE):
                    return
                yield word
        else:
            yield "remembered" if "".join(STORY).strip() in str(messages) else "forgotten"


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (self.path.endswith("/chat/completions") and request.get("stream")):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for word in self.server.reply(request["messages"]):
            self.chunk({"role": "assistant", "content": word})
        self.chunk({}, "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def do_GET(self):
        self.send_error(404)

    def chunk(self, delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "choices": [choice]}
        self.wfile.write(f"data: {json.dumps({**chunk, 'model': 'stand-in'})}\n\n".encode())

    def log_message(self, *_):
        pass


def install(cache):
    for program in ("node", "npm", "unshare", "ip"):
        check(shutil.which(program), f"{program} is on PATH", quiet=True)
    node = subprocess.check_output(["node", "-p", "process.versions.node"], text=True).strip()
    check([int(n) for n in node.split(".")] >= [22, 13], f"Node.js {node} is 22.13 or newer")
    stamp, wanted = cache / "installed", f"{ACPX} {HERMES}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {wanted} in {cache}", flush=True)
        cache.mkdir(parents=True, exist_ok=True)
        for command in (
            ["npm", "install", "--prefix", cache / "npm", "--ignore-scripts", "--no-audit", ACPX],
            [sys.executable, "-m", "venv", cache / "hermes"],
            [cache / "hermes/bin/pip", "install", "--quiet", HERMES],
        ):
            subprocess.run(command, check=True)
        stamp.write_text(wanted)


def check(condition, claim, quiet=False):
    if not condition:
        sys.exit(f"FAILED: {claim}")
    if not quiet:
        print(f"ok: {claim}", flush=True)


def until(condition, claim):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    check(value, claim)


def kill(process):
    """Kill a child of ours and its descendants, at once."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def said(path):
    """The agent's text in the messages that `acpx --format json` has printed so far."""
    messages = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    updates = [m["params"]["update"] for m in messages if m.get("method") == "session/update"]
    chunks = [u for u in updates if u["sessionUpdate"] == "agent_message_chunk"]
    return "".join(chunk["content"]["text"] for chunk in chunks)


class Run:
    def __init__(self, cache, home, stack):
        self.cache, self.home, self.stack = cache, home, stack
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "HOME": str(home),
            "HERMES_HOME": str(home / "hermes"),
            "REMOOR_HOME": str(home / "remoor"),
        }

    def configure_hermes(self, model):
        config = {
            "model": {
                "default": "stand-in",
                "provider": "custom",
                "base_url": f"http://127.0.0.1:{model.server_port}/v1",
                "api_key": "none",
                "context_length": 128_000,
            },
            # By default it downloads a scanner, packages and a catalogue, and asks for titles.
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "model_catalog": {"enabled": False},
            "auxiliary": {"title_generation": {"enabled": False}},
        }
        (self.home / "hermes").mkdir()
        (self.home / "hermes/config.yaml").write_text(json.dumps(config))

    def start(self, name, *command):
        """A process, and the file that has its stdout."""
        out, log = self.home / f"{name}.out", self.home / f"{name}.log"
        with out.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(
                command,
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.stack.callback(kill, process)
        return process, out

    def finish(self, name, *command):
        process, out = self.start(name, *command)
        check(process.wait(PATIENCE) == 0, f"{name} succeeds", quiet=True)
        return out

    def serve(self, name, *options):
        hermes = shlex.join([str(self.cache / "hermes/bin/hermes"), "acp"])
        process, out = self.start(
            name, *REMOOR, "serve", "--acp", hermes, "--workers", "1", *options
        )
        # If the run fails, let it stop its workers: those it adopted are not its descendants.
        self.stack.callback(process.wait, PATIENCE)
        self.stack.callback(process.terminate)
        until(lambda: "listening on" in out.read_text(), f"the {name} is listening")
        return process

    def acpx(self, *arguments):
        agent = ["--agent", shlex.join([*REMOOR, "acp"])]
        options = ["--deny-all", "--no-fs", "--no-terminal", "--format", "json", "--ttl", "1"]
        return [self.cache / "npm/node_modules/.bin/acpx", *agent, *options, *arguments]

    def session(self):
        return json.loads(self.finish("ls", *REMOOR, "ls", "--json").read_text())


def scenario(run, model):
    old = run.serve("old supervisor")
    client, out = run.start("first client", *run.acpx("exec", ASK_STORY))
    model.thirds.release()
    until(lambda: "word28" in said(out), "acpx is streaming the reply of hermes")
    kill(client)
    until(lambda: run.session()["owners"] == 0, "the client is killed")
    model.thirds.release()

    new = run.serve("new supervisor", "--handoff", "--grace", "1")
    check(old.wait(PATIENCE) == 0, "the old supervisor has handed off and exited")
    session = run.session()
    check(session["state"] == "running", "the turn is still running")

    run.finish("adoption", *run.acpx("sessions", "new", "--resume-session", session["key"]))
    client, out = run.start("second client", *run.acpx("prompt", ASK_MEMORY))
    until(lambda: "word58" in said(out), "a new acpx has caught up, mid-turn")
    model.thirds.release()
    check(client.wait(PATIENCE) == 0, "its own prompt is answered next")
    check(said(out).split() == [*"".join(STORY).split(), "remembered"], "it got each word once")
    check(model.stories == 1, "the model was asked for the story once")

    until(lambda: run.session()["state"] == "hibernated", "the session hibernates")
    out = run.finish("third client", *run.acpx("prompt", ASK_MEMORY))
    check(said(out).strip() == "remembered", "a new hermes has loaded its own session")

    new.terminate()
    check(new.wait(PATIENCE) == 0, "the new supervisor stops")
    until(lambda: not others_in_namespace(), "no process is left")


def others_in_namespace():
    ours, others = os.readlink("/proc/self/ns/net"), []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/net") == ours:
                others.append(pid)
    return others


def main():
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=caches / "remoor-interop")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cache = options.cache.resolve()
    if not options.isolated:
        install(cache)
        again = [sys.executable, "-m", __spec__.name, "--cache", cache, "--isolated"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *again])

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    up = [name for name, link in psutil.net_if_stats().items() if link.isup]
    check(up == ["lo"], "loopback is the only network")
    home = Path(tempfile.mkdtemp(prefix="remoor-interop-"))
    print(f"logs are in {home}, which is kept if the run fails", flush=True)
    with Model() as model, contextlib.ExitStack() as stack:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        run = Run(cache, home, stack)
        run.configure_hermes(model)
        scenario(run, model)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
