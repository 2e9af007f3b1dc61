"""Actors on the real xparl, in network namespaces. benchmarks/cluster.py is the long form."""

import concurrent.futures
import contextlib
import json
import re
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import COMPILED, ROOT, TASKS, flags, metrics, quick_train, succeed
from policy_tasks import PINNED

import parl_agents as pa
from parl_agents import parl_seam, user_code
from parl_agents.processes.child import Child
from parl_agents.processes.relay import HANDLER_VARIABLE
from parl_agents.processes.sources import Sources

sys.path.append(str(ROOT / "benchmarks"))
from cluster_hosts import REPAIRED, isolated_cluster, wait_until, why_unavailable
from cluster_trials import NAPPING, Training, break_things, start_plain_script

pytestmark = [
    pytest.mark.system,
    pytest.mark.usefixtures("no_curve"),
    pytest.mark.xdist_group("cluster"),
]
PLAIN_SECONDS = 50  # Unrepaired, PARL gives a healthy object up within 40.

# As a notebook's cell, it has no file.
HANGING_CELL = """
import os, subprocess, sys, gymnasium, parl_agents as pa
class Hanging(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action):
        if "XPARL" in os.environ:
            subprocess.Popen(["sleep", "1234"])
            sum(range(10**14))  # It never lets another thread run.
        return 0, 0.0, True, False, {}
pa.train("dqn", Hanging, actors=1, cluster=sys.argv[1], actor_timeout_seconds=3, out="hanging")
"""
# The environment's file shortens the learner's wait for a silent job.
IMPATIENT = """
import os
from napping import make
if "XPARL" not in os.environ:
    import parl_agents.parl_seam.jobs as jobs
    jobs.SILENCE_SECONDS = 8
"""


@pytest.fixture(scope="module")
def cluster():
    if not parl_seam.parl_is_installed():
        pytest.skip("PARL is not installed")
    if reason := why_unavailable():
        pytest.skip(reason)
    with isolated_cluster([2, 2], REPAIRED, quick_start=True) as started:
        yield started


@pytest.fixture(scope="module")
def plain_answers(cluster):
    """The first test starts it, so that its wait passes during the others."""
    return start_plain_script(cluster, PLAIN_SECONDS)


def on_workers(cluster, naming):
    return [process for host in cluster.workers for process in host.processes(naming)]


def refusal(cluster, actors=1, address=None, first="pass"):
    program = f"import sys; from parl_agents.cli import main; {first}; sys.exit(main())"
    words = ["train", "dqn", "--actors", actors, "--cluster", address or cluster.address]
    result = cluster.run([sys.executable, "-c", program, *words])
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert "Traceback" not in result.stderr
    assert not (cluster.folder / "runs").exists()
    return result.stderr


@pytest.mark.usefixtures("plain_answers")
def test_own_code_and_maps_reach_workers_that_cannot_see_them(cluster):
    app = shutil.copytree(ROOT / "tests" / "cluster_project", cluster.folder / "app")
    (away := app / "away").mkdir()
    assert not any(host.run(["ls", cluster.folder]).stdout for host in cluster.workers)
    command = [sys.executable, "../main.py", cluster.address]
    result = cluster.run(command, cwd=away, env={"DEBUG": "1"})
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"Actor 0 cannot start.*'unused'.*import it at the top.*\n", result.stdout)
    assert {path.name for path in away.iterdir()} == {"script", "module", "id", "files", "map"}
    for run in ("script", "module", "id", "files"):
        uses_paddle = run == "files" or COMPILED == "eager"
        assert metrics(away / run)[-1]["train_return"] == ("103" if uses_paddle else "3")
    assert metrics(away / "map")[-1]["episode_length"] == "7"
    assert not any(host.actors() for host in cluster.workers)
    assert not [copy for host in cluster.workers for copy in host.home.rglob("rules.py")]
    logs = "".join((host.home / "xparl.log").read_text() for host in cluster.workers)
    assert logs.count("The environment is closed.") == 4


def test_a3cs_workers_learn_on_the_cluster(cluster):
    settings = PINNED["a3c"] | {"actors": 6, "actor_processes": 2, "steps": 3200, "lr": 3e-3}
    words = ["--env", f"{TASKS}:Guess", "--cluster", cluster.address, "--out", "a3c"]
    result = cluster.run([sys.executable, ROOT / "train" / "a3c.py", *words, *flags(settings)])
    assert result.returncode == 0, result.stderr
    summary = json.loads((cluster.folder / "a3c" / "summary.json").read_bytes())
    assert (summary["eval_return"], summary["actor_restarts"]) == (1, 0)
    assert summary["updates"] + summary["dropped_gradients"] == summary["steps"] / 16
    assert not any(host.actors() for host in cluster.workers)


def test_unlike_versions_are_refused_with_the_fix(cluster):
    other_python = (
        "import types, parl_agents.processes.cluster as c; "
        "c.sys = types.SimpleNamespace(version_info=(3, 99))"
    )
    said = refusal(cluster, first=other_python)
    assert re.search(r"runs Python 3.\d+, but this run needs Python 3.99", said), said
    other_packages = (
        "import importlib.metadata as m, parl_agents as pa; pa.__version__ = '0.0.7'; "
        "v = m.version; m.version = lambda name: '1.0.3' if name == 'numpy' else v(name)"
    )
    said = refusal(cluster, first=other_packages)
    assert re.search("77.0.[34], which has numpy .*numpy==1.0.3 parl-agents==0.0.7", said), said


def test_a_hung_actor_and_a_killed_learner_leave_no_process_and_no_job(cluster):
    def hung_job(known=()):
        jobs = [sleep.parent().parent() for sleep in on_workers(cluster, "sleep 1234")]
        return next((job for job in jobs if job not in known), None)

    def is_gone(job):
        return not job.is_running() or job.status() == psutil.STATUS_ZOMBIE

    learner = cluster.start([sys.executable, "-c", HANGING_CELL, cluster.address])
    first = wait_until(hung_job, "a hung actor")
    second = wait_until(lambda: hung_job([first]), "its replacement")
    wait_until(lambda: is_gone(first), "the hung actor's job to end")
    psutil.Process(learner.pid).children()[0].send_signal(signal.SIGKILL)
    wait_until(lambda: is_gone(second), "the killed learner's job to end")
    wait_until(lambda: not any(host.actors() for host in cluster.workers), "the actors to end")
    assert not on_workers(cluster, "sleep 1234")


def test_the_master_outlives_a_late_report_from_a_worker_that_it_has_dropped(cluster):
    program = f"""
import collections, pickle, zmq
master = zmq.Context().socket(zmq.REQ)
master.linger, master.rcvtimeo = 0, 20_000
master.connect("tcp://{cluster.address}")
report = pickle.dumps(collections.defaultdict(int))
master.send_multipart([b"[WORKER_STATUS_UPDATE_TAG]", b"dropped:1", report])
print(master.recv().decode())
"""
    assert cluster.run([sys.executable, "-c", program]).stdout == "[NORMAL]\n"


def test_a_plain_remote_class_stays_alive(plain_answers):
    assert plain_answers() == PLAIN_SECONDS


def test_a_worker_without_parl_agents_is_refused(cluster):
    package = Path(pa.__file__).parent
    for host in cluster.workers:
        host.hide(package)
    try:
        assert "has no parl-agents. Install" in refusal(cluster)
    finally:
        for host in cluster.workers:
            host.run(["umount", package]).check_returncode()


@pytest.fixture(scope="module")
def run(cluster):
    """It holds two of the four CPUs for the last two tests on the cluster."""
    (cluster.folder / "impatient.py").write_text(IMPATIENT)
    settings = NAPPING | {"env": "impatient.py:make"}
    training = Training(cluster, "dqn", "failures", actors=2, **settings)
    training.go_on()
    return training


@pytest.mark.usefixtures("run")
def test_no_cluster_and_too_few_cpus_are_refused_with_the_fix(cluster):
    hurry = "import parl_agents.processes.cluster as c; c._ROOM_SECONDS = 5"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        absent = pool.submit(refusal, cluster, address=f"{cluster.master.address}:9")
        busy, small = (pool.submit(refusal, cluster, actors, first=hurry) for actors in (3, 5))
        assert "from 1 to 65535" in refusal(cluster, address=f"{cluster.master.address}:73546")
    assert re.search("No xparl cluster answers.*`xparl start --port 9`", absent.result())
    assert re.search("--actors 3 needs as many CPUs, .* has 2 free.*xparl connect", busy.result())
    assert re.search("--actors 5 needs as many CPUs, .* has [0-2] free", small.result())


def test_a_run_survives_a_killed_actor_a_killed_host_and_a_cut_link(cluster, run):
    costs = list(break_things(cluster, run, 2))
    assert all(cost["restarts counted"] == cost["actors lost"] > 0 for cost in costs), costs
    assert run.interrupt()["actor_restarts"] == sum(cost["actors lost"] for cost in costs)
    assert not cluster.workers[-1].actors()
    assert "status -9" in run.output
    assert "gave no sign" in run.output


@pytest.mark.skipif(not parl_seam.parl_is_installed(), reason="PARL is not installed")
def test_parls_logger_keeps_what_is_in_its_folder():
    Path("logs").mkdir()
    Path("logs/model.ckpt").touch()
    succeed("-c", "from parl_agents import parl; parl.logger.set_dir('logs')")
    assert {path.name for path in Path("logs").iterdir()} == {"model.ckpt", "log.log"}


@pytest.mark.parametrize(
    ("platform", "cause"), [("linux", "needs PARL.*requirements-cpu.txt"), ("win32", "Windows")]
)
def test_without_xparl_the_error_points_to_local_actors(monkeypatch, platform, cause):
    monkeypatch.setattr(parl_seam, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(parl_seam, "parl_is_installed", lambda: False)
    monkeypatch.setitem(sys.modules, "parl_agents.processes.cluster", None)  # Never connect here.
    with pytest.raises(pa.UserError, match=f"{cause}.*drop --cluster"):
        quick_train("CartPole-v1", actors=1, cluster="localhost:8010")
    assert not list(Path().iterdir())


PROJECT = {
    "own/__init__.py": "import pkgutil\nLISTED = [m.name for m in pkgutil.iter_modules(__path__)]",
    "own/size.py": "SIZE = 1",
    "own/late.py": "",
    "own/passwords.py": "KEY = 'hunter2'",
    "named.py": "import own.size\nFOUND = own.size.SIZE, own.size.__file__, own.LISTED",
    "named_before.py": "KEY = 'hunter2'",
}
HANDLER = """
import threading
from parl_agents import user_code
class Handler:
    def __call__(self, reference):
        if reference == "in a thread":
            self.thread = threading.Timer(0.1, __import__, ["own.late"])
            return self.thread.start()
        return user_code.resolve(reference) if reference else self.thread.join()
    def close(self): pass
"""


class Worker(Child):
    """An actor's process as a job starts it. It notes which files it is sent."""

    def __init__(self, sources):
        super().__init__("parl_agents.processes.guest:Guest", {HANDLER_VARIABLE: "handler:Handler"})
        self.sources, self.sent = sources, []
        self.call(sources.catalogue, 60)

    def reply(self, question):
        self.sent.append(question.name)
        return self.sources.answer(question)


@pytest.mark.skipif(sys.platform == "win32", reason="xparl does not run there")
@pytest.mark.parametrize("is_stale", [False, True])
def test_a_host_gets_only_what_it_imports_and_uses_its_own_if_the_same(monkeypatch, is_stale):
    Path("project/own").mkdir(parents=True)
    for name, text in PROJECT.items():
        Path("project", name).write_text(text)
    Path("handler.py").write_text(HANDLER)
    monkeypatch.setattr(user_code, "NAMED_FILES", {})
    with monkeypatch.context() as learner:
        learner.setattr(sys, "path", sys.path.copy())
        for name in ("project/named.py", "project/named_before.py", "own.passwords", "own.late"):
            user_code.import_user_module(name)
        sources = Sources()
    for name in [name for name in sys.modules if name.partition(".")[0] == "own"]:
        del sys.modules[name]
    assert not {"numpy", "json", "parl_agents"} & sources.catalogue.modules.keys()
    original = Path("project/own/size.py").resolve()
    if is_stale:
        shutil.rmtree("project/own")
        original.parent.mkdir()
        original.write_text("SIZE = 22")
    monkeypatch.syspath_prepend(Path.cwd())
    with contextlib.closing(Worker(sources)) as worker:
        size, file, listed = worker.call("project/named.py:FOUND", 60)
        assert (size, Path(file) != original) == (1, is_stale)
        assert listed == ["late", "passwords", "size"]
        worker.call("in a thread", 60)
        time.sleep(0.3)  # So that it imports between two calls.
        worker.call("", 60)
        assert worker.sent == ["project/named.py", "own", "own.size", "own.late"]
