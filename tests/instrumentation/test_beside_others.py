import json
import socket
import subprocess
import sys
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import require

PROGRAM = Path(__file__).with_name("host_program.py")
CHAT = "/v1/chat/completions"
ANSWER = {
    "id": "1",
    "model": "gpt-4o",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths[self.path] += 1
        body = json.dumps(ANSWER).encode() if self.path == CHAT else b""
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize(
    ("program", "needs", "model_calls", "other_paths"),
    [
        ("sentry", "sentry_sdk", 1, {"/api/1/envelope/"}),
        ("opentelemetry", "opentelemetry.instrumentation", 1, {"/page", "/simple", "/batch"}),
        ("gevent", "gevent", 3, set()),
        ("apscheduler", "apscheduler", 3, set()),
        ("process_pool", "multiprocessing", 1, set()),
        ("agents_tracing", "agents", 1, {"/v1/traces/ingest"}),
    ],
)
def test_both_work_whichever_is_set_up_first(receiver, program, needs, model_calls, other_paths, order):
    require(find_spec(needs), needs)
    command = [sys.executable, PROGRAM, program, order, receiver.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert receiver.paths.pop(CHAT) == model_calls
    assert set(receiver.paths) == other_paths


@pytest.mark.parametrize("worker", ["gthread", "gevent"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_gunicorn_forks_its_workers_before_or_after_the_first_run(receiver, order, worker):
    require(find_spec("gunicorn"), "gunicorn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=2", f"--worker-class={worker}"]
        command += ["--no-control-socket", f"--bind=fd://{listener.fileno()}", f"--chdir={PROGRAM.parent}"]
        command.append("--graceful-timeout=2")  # a worker that is still starting misses the signal to stop
        command.append(f"host_program:gunicorn_app({order!r}, {receiver.url!r})")
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True)
        try:
            for _ in range(4):
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                with urllib.request.urlopen(url, timeout=30) as answer:
                    assert answer.read() == b"checked"
        finally:
            server.terminate()
            log = server.communicate(timeout=60)[1]
            print(log)
    assert "Traceback" not in log
    assert receiver.paths == {CHAT: 4}
