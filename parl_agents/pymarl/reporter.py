"""Follows a training run, and tests, logs and saves when PyMARL would."""

import contextlib
import logging
import time
from collections.abc import Sequence

from parl_agents.experience import Episode
from parl_agents.pymarl.console import duration
from parl_agents.pymarl.keys import Keys
from parl_agents.pymarl.record import Record
from parl_agents.pymarl.saving import ModelSaver
from parl_agents.pymarl.stats import Stats, of_episodes
from parl_agents.training.loop import Listener, Loop


class _Interval:
    """Due `steps` after it last was. With no `last`, it is due at once."""

    def __init__(self, steps: int, last: int | None = None) -> None:
        self._steps = steps
        self._last = last

    def passed(self, t_env: int) -> bool:
        is_due = self._last is None or t_env - self._last >= self._steps
        if is_due:
            self._last = t_env
        return is_due


class Reporter(Listener):
    shows_progress = True

    def __init__(
        self, keys: Keys, record: Record, log: logging.Logger, cleanup: contextlib.ExitStack
    ) -> None:
        self._keys = keys
        self._record = record
        self._log = log
        self._cleanup = cleanup
        self._unlogged: list[Episode] = []
        self._has_tested = self._has_trained = False
        self._runner_log = _Interval(keys.runner_log_interval)
        self._learner_log = _Interval(keys.learner_log_interval)

    def started(self, loop: Loop) -> None:
        keys, record, learner = self._keys, self._record, loop.learner
        self._loop = loop
        self._stats = Stats(record, keys.use_tensorboard, self._cleanup)
        self._saver = ModelSaver(record.results / "models" / record.token)
        self._summary = _Interval(keys.log_interval, learner.steps)
        self._save = _Interval(keys.save_model_interval, learner.steps)
        self._began_at, self._first_step = time.monotonic(), learner.steps
        self._first_update, self._epsilon = learner.agent.alg.updates, learner.agent.epsilon
        self._log.info("The run is in %s", record.path)
        self._log.info("Beginning training for %d timesteps", keys.t_max)

    def collected(self, episodes: Sequence[Episode]) -> None:
        learner = self._loop.learner
        self._unlogged += episodes
        if self._runner_log.passed(learner.steps):
            epsilon = {} if learner.agent.ON_POLICY else {"epsilon": self._epsilon}
            self._stats.add(of_episodes(self._unlogged) | epsilon, learner.steps)
            self._unlogged = []
        self._epsilon = learner.agent.epsilon  # Of the next rollout.
        has_updated = learner.agent.alg.updates > self._first_update
        if has_updated and self._learner_log.passed(learner.steps):
            learner.require_finite()
            outputs = learner.latest_outputs()
            if "coma_loss" in outputs:  # PyMARL has other names for these two in COMA.
                outputs = {k: v for k, v in outputs.items() if k not in ("loss", "grad_norm")}
            self._stats.add(outputs, learner.steps)

    def checked(self, episodes: Sequence[Episode]) -> None:
        t_env, t_max = self._loop.learner.steps, self._keys.t_max
        if t_env >= t_max and not self._has_trained:
            return  # The final test follows, at this same step.
        self._has_tested = True
        seconds = time.monotonic() - self._began_at
        left = seconds * (t_max - t_env) / (t_env - self._first_step)
        self._log.info("t_env: %d / %d", t_env, t_max)
        self._log.info(
            "Estimated time left: %s. Time passed: %s",
            duration(left) if left > 0 else "-",
            duration(seconds),
        )
        self._stats.add(of_episodes(episodes, "test_"), t_env)
        if self._has_trained:
            self._summarize()

    def reviewed(self) -> None:
        loop, t_env = self._loop, self._loop.learner.steps
        self._has_trained = t_env >= self._keys.t_max
        if not self._has_tested and not self._has_trained:
            self.checked(loop.judge.check(t_env, loop.stop.raise_if_made)[0])
        if self._keys.save_model and (self._save.passed(t_env) or self._has_trained):
            self._log.info("Saving models to %s", self._saver.save(loop))
        if self._summary.passed(t_env) and not self._has_trained:
            self._summarize()
        self._record.refresh()

    def _summarize(self) -> None:
        learner = self._loop.learner
        self._stats.add({"episode": learner.episodes}, learner.steps)
        self._log.info(self._stats.summary(learner.steps, learner.episodes))
