"""`live`: the user's own loop opens the episodes, while an agent learns or only answers."""

import atexit
import concurrent.futures
import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parl_agents.console import say
from parl_agents.errors import UserError
from parl_agents.loading import open_run
from parl_agents.parts import Parts
from parl_agents.realtime.answering import prompt_threads
from parl_agents.realtime.clock import Rules, WallClock
from parl_agents.realtime.episode import LiveEpisode
from parl_agents.realtime.hub import Hub
from parl_agents.realtime.policy import LivePolicy
from parl_agents.realtime.reading import Reader, unstacked
from parl_agents.realtime.sources import LiveSource
from parl_agents.settings.schema import RunConfig
from parl_agents.settings.values import convert

if TYPE_CHECKING:
    from parl_agents.training.run import Run

LEARNING_SESSIONS, ANSWERING_SESSIONS = 16, 1000
_ANSWERING_SETTINGS = ("sessions", "deadline_seconds", "default_action", "session_timeout_seconds")


class OwnLoop(LiveSource):
    """Stands in a run where an environment would. `hub` is set once episodes can be opened."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.hub: concurrent.futures.Future[Hub] = concurrent.futures.Future()


class Live:
    """Any thread may call it. As a context manager it closes, and waits until the run is saved."""

    def __init__(self, hub: Hub, outcome: "concurrent.futures.Future[Run] | None") -> None:
        self._hub, self._outcome = hub, outcome
        self._cleanup = contextlib.ExitStack()
        if outcome is None:
            self._cleanup.enter_context(prompt_threads())

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
        if self._outcome:
            self._outcome.result()

    @property
    def running(self) -> bool:
        """False once the run has made its steps, has failed or was closed."""
        return not self._hub.closed.is_set()

    @property
    def holds_answers(self) -> bool:
        """Whether `act` waits on purpose: for an injected delay, or for the learner."""
        rules = self._hub.rules
        return bool(rules.delay or rules.jitter) or not self._hub.clock.is_real

    @property
    def idle_seconds(self) -> float:
        """An episode that is silent for longer is cut."""
        return self._hub.rules.timeout

    def open(self) -> LiveEpisode:
        return self._hub.open()

    def cut_silent(self) -> None:
        self._hub.cut_silent()

    def statistics(self) -> dict[str, float]:
        self.cut_silent()
        return self._hub.statistics() | {"open_episodes": len(self._hub.open_episodes())}

    def close(self) -> None:
        """Cut the open episodes, and return at once. The run is saved in the background."""
        self._hub.close()
        self._cleanup.close()

    def result(self) -> "Run":
        """Wait until the run is over and saved. If it failed, this raises its error."""
        if self._outcome is None:
            raise UserError("A saved agent only answers, so there is no new run.")
        return _first_done(self._outcome).result()


def _first_done(*futures: concurrent.futures.Future[Any]) -> concurrent.futures.Future[Any]:
    """It polls, since Ctrl-C does not interrupt a wait on Windows."""
    while True:
        for done in concurrent.futures.wait(futures, 0.1, concurrent.futures.FIRST_COMPLETED).done:
            return done


def live(
    algorithm: Any = None,
    observation_space: Any = None,
    action_space: Any = None,
    *,
    run: str | Path | None = None,
    **options: Any,
) -> Live:
    """Learn from the episodes that your own loop opens. The keywords are those of `train`.

    `action_space` may be a number of choices. With `init` or `resume`, the spaces are that run's.
    With `run` instead, that run's agent answers greedily and does not learn.
    """
    if run is not None:
        return _answering(run, algorithm, options)
    if "env" in options:
        raise UserError("Your own loop takes the environment's place. Drop env, or call train().")
    if options.get("resume") is None:
        options.setdefault("sessions", LEARNING_SESSIONS)
    # Paddle leaves eager mode for good when the thread that loaded it ends, so load it in this one.
    import parl_agents.paddle_setup  # noqa: F401
    from parl_agents.training import train

    source = OwnLoop(observation_space, action_space)
    outcome: concurrent.futures.Future[Run] = concurrent.futures.Future()

    def stop() -> None:
        source.hub.add_done_callback(lambda hub: hub.result().close())
        concurrent.futures.wait([outcome])

    def learn() -> None:
        try:
            outcome.set_result(train(algorithm, source, **options))
        except BaseException as error:
            if source.hub.done():  # The user's loop will only see that its episodes are closed.
                say(f"The learner failed, so the run is over: {error!r}")
            outcome.set_exception(error)
        finally:
            atexit.unregister(stop)

    atexit.register(stop)  # A program that ends without closing still gets its run saved.
    threading.Thread(target=learn, name="learner", daemon=True).start()
    try:
        _first_done(source.hub, outcome)
    except KeyboardInterrupt:
        stop()
        raise
    if not source.hub.done():
        raise UserError(f"{outcome.result().path} has made all its steps. Raise steps.")
    return Live(source.hub.result(), outcome)


def _answering(run: str | Path, algorithm: Any, options: dict[str, Any]) -> Live:
    parts = Parts(algorithm, None, options.pop("model", None))
    checkpoint = options.pop("checkpoint", "latest")
    chosen = convert({"sessions": ANSWERING_SESSIONS} | options, RunConfig)
    if idle := sorted(chosen.keys() - _ANSWERING_SETTINGS):
        raise UserError(f"A saved agent only answers, so {idle[0]} does nothing. Drop it.")
    config = RunConfig(**chosen)
    rules = Rules.of(config)
    agent = open_run(run, checkpoint, parts, ["serve"])
    if agent.FAMILY == "teams":
        raise UserError(f"{run} is a team's run. Export it instead: parl-agents export")
    stack = agent.config.frame_stack
    reader = Reader(unstacked(agent.spaces, stack), None, stack)
    hub = Hub(reader, rules, WallClock(), max(1, config.sessions))
    hub.check_default_action()
    hub.answering.start(LivePolicy(agent, parts, explores=False).decide)
    return Live(hub, None)
