"""`parl-agents serve`, as a process on the loopback address."""

import contextlib
import http.client
import json
import signal
import socket
import sys
from pathlib import Path

import pytest
from conftest import ROOT, flags, start_python, succeed
from realtime_tasks import PATIENCE, SMALL, eventually

import parl_agents as pa
from parl_agents import cli

pytest.importorskip("aiohttp")
TOKEN = "a-secret-of-enough-length"
LEARNER = ["a2c", "--observations", 1, "--actions", 2, *flags(SMALL["a2c"] | {"hidden": 16})]
sends_signals = pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line.startswith("Serving on http://127.0.0.1:"), process.communicate()[1]
        self.port = int(line.rpartition(":")[2])

    def call(self, path, body=None, method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def post(self, path, **body):
        status, answer = self.call(path, body)
        assert status < 300, answer
        return answer

    def open(self):
        return "/episodes/" + self.post("/episodes")["episode"]

    def status(self):
        return self.call("/status", method="GET")[1]

    def send(self, text):
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(text.encode())
        return connection

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.communicate(timeout=PATIENCE)


@contextlib.contextmanager
def serving(*words, **options):
    with start_python("-m", "parl_agents", "serve", *words, "--port", 0, **options) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(*LEARNER, "--sessions", 100, "--max-body-bytes", 10_000, cwd=folder) as started:
        yield started
        assert "Traceback" not in started.stop()[1]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run that learned over HTTP to name the bit that it is shown."""
    run = tmp_path_factory.mktemp("taught") / "run"
    words = ["--sessions", 2, "--clock", "virtual", "--eval-episodes", 0, "--steps", 400]
    with serving(*LEARNER, *words, "--out", run) as server:
        for bit in [0, 1] * 200:
            episode = server.open()
            action = server.post(f"{episode}/act", obs=[2 * bit - 1])["action"]
            server.post(f"{episode}/end", reward=float(action == bit))
        assert "Trained after 400 steps" in server.process.communicate(timeout=PATIENCE)[0]
    return run


def test_an_episodes_calls(server):
    episode, before = server.open(), server.status()
    assert server.post(f"{episode}/act", obs=[0])["decision"] == 0
    answer = server.post(f"{episode}/act", obs=[1], reward=1)
    assert (answer["decision"], answer["missed"]) == (1, False)
    server.post(f"{episode}/executed", action=1 - answer["action"])
    server.post(f"{episode}/act", obs=[1])
    for _ in range(2):
        server.post(f"{episode}/reward", reward=10, decision=1, key="fill 1")
    assert server.post(f"{episode}/end", keep_open=True) == {"decisions": 3, "return": 11}
    server.post(f"{episode}/reward", reward=100, decision=2)
    assert server.call(episode, method="DELETE")[0] == 200
    assert server.call(f"{episode}/reward", {"reward": 1})[0] == 410
    after = server.status()
    changes = [after[name] - before[name] for name in ("decisions", "missed_deadlines")]
    assert changes == [3, 1]


BAD_REQUESTS = [
    ("act", "{", 400, "JSON"),
    ("act", b"\xff\xfe", 400, "JSON"),
    ("act", "[1]", 400, "object"),
    ("act", '{"obs": [NaN]}', 400, "JSON"),
    ("act", '{"obs": ' + "[" * 4000 + "]" * 4000 + "}", 400, "nested"),
    ("act", {}, 400, "obs"),
    ("act", {"obs": [0], "rewrad": 1}, 400, "rewrad"),
    ("act", {"obs": [0, 1], "reward": 5}, 400, "shape"),
    ("act", {"obs": [[0], [1, 2]]}, 400, "shape"),
    ("act", {"obs": "text"}, 400, "numbers"),
    ("act", {"obs": [None]}, 400, "NaN"),
    ("act", {"obs": [1e30]}, 400, "within"),
    ("act", {"obs": {"action_mask": [[1], [1, 0]]}}, 400, "mask"),
    ("act", {"obs": [0], "mask": [1, 0]}, 400, "mask"),
    ("act", {"obs": [0], "reward": "1"}, 400, "reward"),
    ("act", {"obs": [0] * 10_000}, 413, "10000"),
    ("reward", {"reward": 1e30}, 400, "within"),
    ("reward", {"reward": 1, "decision": 7}, 400, "no decision 7"),
    ("reward", {"reward": 1, "key": "k" * 201}, 400, "200"),
    ("executed", {"action": 2}, 400, "from 0 to 1"),
    ("executed", {"action": [[0], [0, 1]]}, 400, "action"),
    ("executed", {"action": None}, 400, "from 0 to 1"),
    ("end", {"truncated": True}, 400, "last observation"),
    ("finish", {}, 404, "Not Found"),
]


@pytest.mark.parametrize(
    ("call", "body", "status", "cause"), BAD_REQUESTS, ids=lambda x: str(x)[:30]
)
def test_a_bad_request_is_told_its_cause_and_disturbs_no_episode(server, call, body, status, cause):
    episodes = own, _ = server.open(), server.open()
    for episode in episodes:
        server.post(f"{episode}/act", obs=[0])
    got, answer = server.call(f"{own}/{call}", body)
    assert got == status
    assert cause in answer["error"]
    for episode in episodes:
        assert server.post(f"{episode}/end", reward=1) == {"decisions": 1, "return": 1}


def test_unknown_episodes_wrong_methods_and_web_pages_are_refused(server):
    assert server.call("/episodes/none/act", {"obs": [0]})[0] == 404
    assert server.call("/episodes", method="GET")[0] == 405
    assert server.call("/episodes", Origin="http://localhost:1")[0] == 403
    assert server.call("/episodes", Host="another.invalid")[0] == 403


def test_half_sent_and_malformed_requests_hold_up_no_one(server):
    episode = server.open()
    head = f"POST {episode}/act HTTP/1.1\r\nHost: localhost\r\n"
    with server.send(head), server.send(f'{head}Content-Length: 12\r\n\r\n{{"obs"') as slow:
        server.send(f"{head}Content-Length: 99\r\n\r\n{{").close()
        for malformed in ("nonsense\r\n\r\n", f"{head}Transfer-Encoding: chunked\r\n\r\nzz\r\n"):
            with server.send(malformed) as connection:
                assert b" 400 " in connection.recv(4096)
        assert server.post(f"{episode}/act", obs=[0])["decision"] == 0
        slow.sendall(b": [0]}")
        assert b" 200 " in slow.recv(4096)


def test_a_saved_run_is_served_to_those_with_the_token_and_up_to_its_sessions(taught):
    with serving(taught, "--sessions", 2, env={"PARL_AGENTS_TOKEN": TOKEN}) as server:
        for wrong in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer \xe9"}):
            assert server.call("/episodes", **wrong)[0] == 401
        key = {"Authorization": f"Bearer {TOKEN}"}
        for bit in (0, 1):
            episode = "/episodes/" + server.call("/episodes", **key)[1]["episode"]
            assert server.call(f"{episode}/act", {"obs": [2 * bit - 1]}, **key)[1]["action"] == bit
        status, answer = server.call("/episodes", **key)
        assert (status, "sessions" in answer["error"]) == (429, True)
        server.call(episode, method="DELETE", **key)
        assert server.call("/episodes", **key)[0] == 201


def test_idle_episodes_are_cut_and_idle_connections_closed(taught):
    with serving(taught, "--session-timeout-seconds", 1) as server:
        episode = server.open()
        head = "POST /episodes HTTP/1.1\r\nHost: localhost\r\n"
        body = f"POST {episode}/act HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{"
        for connection in [server.send(text) for text in ("", head, body)]:
            with connection:
                assert connection.recv(4096) == b""
        status, answer = server.call(f"{episode}/act", {"obs": [0]})
        assert (status, "silent" in answer["error"]) == (410, True)


@sends_signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_saves_the_run_with_its_open_episodes(name, taught):
    with serving("a2c", "--init", taught, "--hidden", 16, "--out", "run") as server:
        episode = server.open()
        for _ in range(4):
            server.post(f"{episode}/act", obs=[1])
        with server.send("POST /episodes HTTP/1.1\r\n"):
            out, errors = server.stop(getattr(signal, name))
    assert server.process.returncode == 0, errors
    assert "after 3 steps" in out
    assert pa.load("run").predict([1]) == 1


@pytest.mark.slow
def test_real_actions_missed_deadlines_and_a_resume():
    words = ["ppo", "--observations", "2,2", "--action-bounds", "[[-1, 1], [0, 5]]", "--out", "run"]
    late = ["--deadline-seconds", 0.01, "--decision-delay-seconds", 1, "--default-action", "0,2"]
    for command, decisions in (([*words, *late], 1), (["ppo", "--resume", "run"], 2)):
        with serving(*command) as server:
            answer = server.post(f"{server.open()}/act", obs=[[0, 1], [2, 3]])
            assert answer == {"action": [0, 2], "decision": 0, "missed": True}
            assert server.status()["decisions"] == decisions
            server.stop()


@pytest.mark.slow
def test_the_example_client_plays():
    with serving("ppo", "--env", "CartPole-v1") as server:
        assert succeed(ROOT / "examples" / "http_client.py", server.port).stdout.count("\n") == 20
        eventually(lambda: server.status()["open_episodes"] == 0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ppo --host 0.0.0.0", "PARL_AGENTS_TOKEN"),
        ("ppo --host 0.0.0.0 --token short", "16 characters"),
        ("ppo", "--observations"),
        ("qmix", "team"),
        ("ppo --observations x --actions 2", "whole numbers"),
        ("ppo --observations 1 --action-bounds [1]", "a lowest and a highest"),
        ("dqn --observations 1 --action-bounds [[0,1]] --port 0", "Discrete"),
        ("ppo --observations 1 --actions 2 --port {taken}", "another --port"),
        ("missing --port 0", "not a run"),
        ("missing --port 0 --lr 1", "lr does nothing"),
    ],
)
def test_mistakes_name_their_fix_and_leave_no_folder(words, cause, capsys, monkeypatch):
    monkeypatch.delenv("PARL_AGENTS_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli.main(["serve", *words.format(taken=taken.getsockname()[1]).split()]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("runs").exists()
