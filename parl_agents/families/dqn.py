"""The DQN family's parts, put together."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.acting.step_source import LocalSource, env_maker
from parl_agents.actors.crew import hire
from parl_agents.actors.players import DQNPlayer
from parl_agents.actors.source import ActorSource
from parl_agents.devices import choose_device, rank_devices
from parl_agents.envs import EnvGroup
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.families import Assembly
from parl_agents.greedy_play import evaluation_envs, play, record, report_cut
from parl_agents.parts import Parts, own_parts
from parl_agents.runs.gif import GifRecorder
from parl_agents.settings.schema import DQNConfig
from parl_agents.spaces import Spaces

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent
    from parl_agents.training.plan import Plan


def assemble(plan: "Plan", cleanup: contextlib.ExitStack) -> Assembly:
    config = plan.config
    assert isinstance(config, DQNConfig)
    if config.env.startswith(("battle/", "sc2/", "game/")):
        raise UserError(f"{config.env} has a team of agents. Use: parl-agents train qmix")
    copies = 1 if config.actors else config.num_envs
    envs = EnvGroup(env_maker(config, plan.parts.env, config.env_kwargs), copies)
    cleanup.callback(envs.close)
    envs.check()
    if start := plan.start():
        _require_same_spaces(msgspec.convert(start["spaces"], Spaces), envs.spaces)
    crew = hire(config, cleanup)

    from parl_agents.agents.build import build_agent, probe_model
    from parl_agents.agents.construct import fit_to_algorithm
    from parl_agents.agents.fit import ALGORITHM_SETTINGS, fit_to_classes
    from parl_agents.ranks.spread import on_ranks
    from parl_agents.training.dqn_learner import DQNLearner

    config = fit_to_classes(config, plan.parts, plan.chosen)
    agent = build_agent(config, envs.spaces, plan.parts)
    config = fit_to_algorithm(config, agent.alg, ALGORITHM_SETTINGS, plan.chosen)
    plan.config = agent.config = config
    device, reason = choose_device(config.device, probe_model(agent, config))
    if "algorithm" in own_parts(config) or (config.model and rank_devices(config.device)):
        _rehearse(config, envs, plan.parts)
    if device != "cpu":
        agent = build_agent(config, envs.spaces, plan.parts, device)
    cleanup.enter_context(on_ranks(agent, build_agent, plan.parts))
    if start and not plan.checkpoint:
        agent.start_from(start["agent"])
    source, learner = LocalSource(envs, agent, config.seed), DQNLearner(agent, config)
    if not plan.checkpoint:
        learner.replay.allocate(*source.example_slot())
    examiner = _Examiner(agent, source, config, cleanup)
    if crew:
        actors = ActorSource(crew, DQNPlayer(agent, plan.parts.env), agent, plan.parts)
        return Assembly(actors, learner, examiner, f"{device} ({reason})")
    return Assembly(source, learner, examiner, f"{device} ({reason})")


def build(config: DQNConfig, spaces: dict[str, Any], parts: Parts) -> "DQNAgent":
    from parl_agents.agents.build import build_agent

    return build_agent(config, msgspec.convert(spaces, Spaces), parts)


def hand_over(agent: "DQNAgent") -> None:
    config = agent.config
    agent.eval()
    steps = config.target_sync_steps or DQNConfig().target_sync_steps or 1
    updates = steps * config.updates_per_train // config.train_every_steps
    agent.alg.target_sync_updates = max(1, updates)


def evaluate(
    agent: "DQNAgent", env: Any, kwargs: dict[str, Any], seeds: Sequence[int], gif: Path | None
) -> list[Episode]:
    recorder = GifRecorder(gif) if gif else None
    config = agent.config or DQNConfig()
    maker, max_steps = env_maker(config, env, kwargs), config.eval_max_steps
    with contextlib.closing(evaluation_envs(maker, len(seeds))) as envs:
        _require_same_spaces(agent.spaces, envs.spaces)
        if agent.spaces is None:
            _require_plain_fit(agent, envs.spaces)
        played = play(agent, envs, seeds, max_steps)
    if recorder:
        record(agent, maker, seeds[0], max_steps, recorder)
    report_cut(played, envs, max_steps)
    return played


class _Examiner:
    def __init__(
        self,
        agent: "DQNAgent",
        source: LocalSource,
        config: DQNConfig,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.reward_threshold = source.envs.reward_threshold
        self._agent = agent
        self._source = source
        self._config = config
        self._cleanup = cleanup
        self._envs: EnvGroup | None = None

    def play(self, seeds: Sequence[int], before_step: Callable[[], None]) -> list[Episode]:
        if self._envs is None:
            self._envs = evaluation_envs(self._source.envs.maker, self._config.eval_episodes)
            self._cleanup.callback(self._envs.close)
        played = play(self._agent, self._envs, seeds, self._config.eval_max_steps, before_step)
        is_shared = self._envs.envs[0].unwrapped is self._source.envs.envs[0].unwrapped
        if is_shared and not self._config.actors:
            self._source.rebuild()  # There is only one object, and it was in a training episode.
        return played

    def report(self, played: Sequence[Episode]) -> None:
        report_cut(played, self._source.envs, self._config.eval_max_steps)


def _rehearse(config: DQNConfig, envs: EnvGroup, parts: Parts) -> None:
    """One update of a throw-away agent, so that a fault in the user's loss shows at once."""
    from parl_agents.agents.build import build_agent
    from parl_agents.ranks.spread import trying_shards
    from parl_agents.training.dqn_learner import DQNLearner

    room = config.num_envs * (config.frame_stack + config.burn_in + 8)
    config = msgspec.structs.replace(
        config, compile=False, buffer_size=room, actors=0, num_envs=len(envs)
    )
    agent = build_agent(
        config, envs.spaces, dataclasses.replace(parts, model=copy.deepcopy(parts.model))
    )
    source, replay = LocalSource(envs, agent, config.seed), DQNLearner(agent, config).replay
    source.start()
    replay.add(source.collect(2 * config.num_envs, lambda: False))
    with trying_shards(agent):
        agent.update_from(replay, config.batch_size, updates=1)


def _require_plain_fit(agent: "DQNAgent", found: Spaces) -> None:
    """An agent that was built by hand takes one float array, and counts its actions from 0."""
    obs = found.example(1).get("obs")
    if obs is None or found.first_action or agent.q_values(obs[0]).size != found.n_actions:
        raise UserError(f"The agent does not fit this environment, which has {found.describe()}.")


def _require_same_spaces(trained: Spaces | None, found: Spaces) -> None:
    if trained and msgspec.structs.replace(trained, masked=found.masked) != found:
        raise UserError(
            f"The agent was trained on {trained.describe()}, but this environment has "
            f"{found.describe()}. Use the environment that it was trained on, without frame "
            "stacking of your own."
        )
