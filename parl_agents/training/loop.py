"""The training loop: collect, learn, review, save."""

import collections
import contextlib
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.acting.base import Source
from parl_agents.console import say
from parl_agents.errors import HaltError, StoppedError
from parl_agents.evaluation import Evaluation
from parl_agents.experience import Episode
from parl_agents.runs.census import Census
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.metrics import Metrics
from parl_agents.runs.state_file import DamagedFileError, read_state, write_state
from parl_agents.schedules import crossings, distance_to_next
from parl_agents.settings.algorithms import plain_settings
from parl_agents.settings.schema import RunConfig
from parl_agents.training.judge import Judge
from parl_agents.training.progress import Progress
from parl_agents.training.signals import StopRequest

if TYPE_CHECKING:
    from parl_agents.training.learner import Learner


class Listener:
    """Follows a run, as PyMARL's reports do. It must change nothing in it."""

    shows_progress = False  # If it does, the loop shows none.

    def started(self, loop: "Loop") -> None:
        """Before the first step, with a resumed run's state in place."""

    def collected(self, episodes: Sequence[Episode]) -> None:
        """After these training episodes, and the updates that they led to."""

    def checked(self, episodes: Sequence[Episode]) -> None:
        """After a progress check, and after the verdict."""

    def reviewed(self) -> None:
        """After each round of collecting, learning and checking."""


class Loop:
    """Events are due at step counts and all state is saved, so a resumed run is the same run."""

    def __init__(
        self,
        config: RunConfig,
        source: Source,
        learner: "Learner",
        judge: Judge,
        folder: RunFolder,
        listener: Listener,
    ) -> None:
        self.metrics = Metrics(folder.path, config.visualdl)
        self.stop = StopRequest()
        self._census = Census()
        self.learner = learner
        self.judge = judge
        self._config = config
        self.source = source
        self._listener = listener
        self._folder = folder
        self._reviewed_steps = 0
        self._restored = self._solved = False
        self._unlogged: list[Episode] = []  # Since the last row.
        self._last_returns = collections.deque[float](maxlen=config.stop_on_last_episodes or 0)
        self._best_return = -math.inf
        self._started = self._saved_at = time.monotonic()
        self._saved_steps = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def run(self) -> None:
        """Train until the last step, a solved task or a stop request, and save."""
        config, learner = self._config, self.learner
        if not self._restored:
            self.source.start()
            self._save()
        self._best_return = self._stored_best_return()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.metrics.close)
            self.metrics.open(self._reviewed_steps)
            quiet = config.quiet or self._listener.shows_progress
            progress = Progress(learner.steps, config.steps, quiet)
            cleanup.callback(progress.close)
            with contextlib.suppress(StoppedError), self._saving_on_halt():
                self._listener.started(self)
                self._review(progress)  # A stop may have cut the last one short.
                while learner.steps < config.steps and not self._solved and not self.stop():
                    self._learn(self.source.collect(self._steps_until_event(), self.stop), progress)
                    self._review(progress)
                    self._listener.reviewed()
                    if self._save_is_due():
                        self._save()
            if learner.steps < config.steps and not self._solved:  # It was stopped.
                for chunk in self.source.drain():
                    self._learn(chunk, progress)
            self._save()
            if all(row["steps"] < learner.steps for row in self.metrics.rows(start=-1)):
                self.metrics.add(self._row())  # After the save: a longer run has no such row.

    def state_dict(self) -> dict[str, Any]:
        loop = {
            "reviewed_steps": self._reviewed_steps,
            "unlogged": self._unlogged,
            "last_returns": list(self._last_returns),
            "seconds": self.seconds,
            "solved_at_return": self.judge.target if self._solved else None,
        }
        parts: dict[str, Any] = {
            "learner": self.learner,
            "source": self.source,
            "metrics": self.metrics,
            "census": self._census,
        }
        state = {name: part.state_dict() for name, part in parts.items()} | {"loop": loop}
        return self._policy_state() | state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.agent.load_state_dict(state["agent"])
        self.learner.load_state_dict(state["learner"])
        self.metrics.load_state_dict(state["metrics"])
        self._census.load_state_dict(state.get("census", {}))  # Early checkpoints have none.
        self._reviewed_steps = state["loop"]["reviewed_steps"]
        self._unlogged = [Episode(*fields) for fields in state["loop"]["unlogged"]]
        self._last_returns.extend(state["loop"]["last_returns"])
        self._started -= state["loop"]["seconds"]
        self._restored, self._saved_steps = True, self.learner.steps
        reached = state["loop"]["solved_at_return"]
        if reached is not None and self._config.stop_when_solved and self.judge.target == reached:
            self._solved = True
            say("The run stopped because it was solved. To train on, add --no-stop-when-solved.")
        self.source.load_state_dict(state["source"])

    @contextlib.contextmanager
    def _saving_on_halt(self) -> Iterator[None]:
        try:
            yield
        except HaltError:
            self._save()
            raise

    def _learn(self, chunk: Any, progress: Progress) -> None:
        self._census.observe(chunk)
        self.learner.observe(chunk)
        self._unlogged += chunk.episodes
        self._last_returns.extend(map(self.judge.score, chunk.episodes))
        progress.advance(chunk.steps)
        self._listener.collected(chunk.episodes)

    def _steps_until_event(self) -> int:
        config, steps = self._config, self.learner.steps
        intervals = (config.log_every_steps, config.eval_every_steps, config.checkpoint_every_steps)
        distances = (distance_to_next(interval, steps) for interval in intervals)
        return min(config.steps - steps, self.learner.steps_until_update(), *distances)

    def _review(self, progress: Progress) -> None:
        config, span = self._config, (self._reviewed_steps, self.learner.steps)
        checks = crossings(config.eval_every_steps, *span) and config.eval_episodes
        if checks or crossings(config.log_every_steps, *span):
            self.learner.require_finite()
            greedy, solved = self._check() if checks else ({}, False)
            self.metrics.add(row := self._row() | greedy)
            progress.show(row)
            if config.stop_on_last_episodes:
                assert self.judge.target is not None
                is_full = len(self._last_returns) == config.stop_on_last_episodes
                solved = is_full and statistics.fmean(self._last_returns) >= self.judge.target
            self._solved = solved and config.stop_when_solved
        self._reviewed_steps = self.learner.steps

    def _check(self) -> tuple[dict[str, float], bool]:
        played, solved = self.judge.check(self.learner.steps, self.stop.raise_if_made)
        self._listener.checked(played)
        result = Evaluation.of(played)
        mean_return = result.mean_return
        if mean_return >= self._best_return:
            self._best_return = mean_return
            best = {"eval_return": mean_return, "steps": self.learner.steps}
            write_state(self._folder.best_path, self._policy_state() | best)
        return {"eval_return": mean_return} | _wins("eval_win_rate", result), solved

    def _row(self) -> dict[str, float]:
        learner = self.learner
        row = {
            "steps": learner.steps,
            "updates": learner.agent.alg.updates,
            "episodes": learner.episodes,
            "seconds": round(self.seconds, 3),
        }
        if self._unlogged:
            result = Evaluation.of(self._unlogged)
            row |= {"train_return": result.mean_return, "episode_length": result.mean_length}
            row |= _wins("train_win_rate", result)
            self._unlogged = []
        row |= self.source.statistics()
        return {k: v for k, v in learner.statistics().items() if k not in row} | row

    def _save_is_due(self) -> bool:
        config = self._config
        overdue = time.monotonic() - self._saved_at >= config.checkpoint_every_seconds
        due = crossings(config.checkpoint_every_steps, self._saved_steps, self.learner.steps)
        return bool(due or overdue) and self.learner.steps < config.steps and not self._solved

    def _save(self) -> None:
        self._folder.write_checkpoint(self.learner.steps, self.state_dict())
        self._saved_at, self._saved_steps = time.monotonic(), self.learner.steps

    def _policy_state(self) -> dict[str, Any]:
        agent = self.learner.agent
        return {
            "config": plain_settings(self._config),
            "spaces": msgspec.to_builtins(agent.spaces),
            "backend": agent.backend if agent.alg.updates else None,
            "agent": agent.state_dict(),
        }

    def _stored_best_return(self) -> float:
        if self._folder.best_path.exists():
            try:
                return read_state(self._folder.best_path, ["eval_return"])["eval_return"]
            except DamagedFileError as error:
                say(f"{error} The next progress check replaces it.")
        return -math.inf


def _wins(name: str, result: Evaluation) -> dict[str, float]:
    return {} if result.win_rate is None else {name: result.win_rate}
