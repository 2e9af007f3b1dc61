"""The multi-agent algorithms' parts, put together."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from parl_agents.acting.base import Source
from parl_agents.acting.rollouts import Notes, evaluation_rollout, play
from parl_agents.acting.team_source import TeamSource, open_teams
from parl_agents.actors.crew import hire
from parl_agents.actors.players import TeamPlayer
from parl_agents.actors.source import ActorSource
from parl_agents.devices import choose_device
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.families import Assembly
from parl_agents.memory import require_memory
from parl_agents.parts import Parts, own_parts
from parl_agents.replay.episodes import pack, slot_type
from parl_agents.settings.policy_schema import AnyTeamConfig, IPPOConfig
from parl_agents.settings.team_schema import TeamConfig
from parl_agents.teams.base import Teams, TeamSpaces
from parl_agents.teams.random_actor import random_actor

if TYPE_CHECKING:
    from parl_agents.agents.team import BaseTeamAgent
    from parl_agents.training.plan import Plan

_SIMULATED_COPIES = 64


def assemble(plan: "Plan", cleanup: contextlib.ExitStack) -> Assembly:
    config = plan.config
    assert isinstance(config, AnyTeamConfig)
    copies = 1 if config.actors else config.num_envs
    teams = open_teams(config, plan.parts.env, config.env_kwargs, copies, cleanup)
    if (start := plan.start()) and "spaces" in start:  # PyMARL's weights come without them.
        require_same_spaces(msgspec.convert(start["spaces"], TeamSpaces), teams.spaces)
    if teams.own_rewards is None and not getattr(config, "common_reward", True):
        raise UserError(f"{config.env} pays only the team's reward. Leave common_reward on.")
    if not plan.checkpoint:  # The trial below lays out its slots for every copy.
        _require_room(config, teams.spaces, (teams.episode_limit or 1) + 1)
    # A random episode shows the environment's faults, and what it reports, before Paddle loads.
    notes = Notes(slot_type(teams.spaces), {})
    (trial,) = play(lambda: random_actor(config.seed), teams, [config.seed % 2**31], notes=notes)
    if config.target_win_rate is not None and "battle_won" not in trial.info:
        if "target_win_rate" in plan.chosen:
            raise UserError("target_win_rate needs `battle_won` in an episode's last info.")
        config = msgspec.structs.replace(config, target_win_rate=None)
    slots = (teams.episode_limit or trial.length) + 1
    if not (plan.checkpoint or teams.episode_limit):
        _require_room(config, teams.spaces, slots)
    crew = hire(config, cleanup)

    from parl_agents.agents.build_team import build_agent, fit_to_classes, probe
    from parl_agents.ranks.spread import on_ranks
    from parl_agents.training.policy_learner import EpisodeLearner
    from parl_agents.training.team_learner import TeamLearner

    agent: Any = build_agent(config, teams.spaces, plan.parts)
    config = plan.config = agent.config = fit_to_classes(agent, plan.parts, plan.chosen)
    rows = (
        config.batch_size // teams.spaces.n_agents if agent.ON_POLICY else config.batch_size * slots
    )
    device, reason = choose_device(config.device, probe(agent, rows))
    if own_parts(config).keys() - {"env"}:
        _rehearse(config, teams.spaces, plan.parts, trial.slots)
    if device != "cpu":
        agent = build_agent(config, teams.spaces, plan.parts, device)
    cleanup.enter_context(on_ranks(agent, build_agent, plan.parts))
    if start and not plan.checkpoint:
        agent.start_from(start["agent"])
    examined = teams
    if is_simulated(plan.parts.env):
        count = min(config.check_episodes, _SIMULATED_COPIES)
        examined = open_teams(config, plan.parts.env, config.env_kwargs, count, cleanup)
    source: Source = TeamSource(teams, agent, config.seed)
    if crew:
        source = ActorSource(crew, TeamPlayer(agent, plan.parts.env), agent, plan.parts)
    is_on_policy = isinstance(config, IPPOConfig)
    learner = (EpisodeLearner if is_on_policy else TeamLearner)(agent, agent.config)
    return Assembly(source, learner, Examiner(agent, examined), f"{device} ({reason})")


def build(config: AnyTeamConfig, spaces: dict[str, Any], parts: Parts) -> "BaseTeamAgent":
    from parl_agents.agents.build_team import build_agent

    return build_agent(config, msgspec.convert(spaces, TeamSpaces), parts)


def hand_over(agent: "BaseTeamAgent") -> None:
    agent.eval()
    if episodes := getattr(agent.config, "target_sync_episodes", None):
        agent.alg.target_sync_updates = max(1, round(episodes * agent.config.updates_per_episode))


def evaluate(
    agent: "BaseTeamAgent", env: Any, kwargs: dict[str, Any], seeds: Sequence[int], gif: Path | None
) -> list[Episode]:
    if gif:
        raise UserError("A team's episodes are recorded with: parl-agents replay RUN --gif")
    with contextlib.ExitStack() as cleanup:
        teams = open_for_evaluation(agent, env, kwargs, seeds, cleanup)
        return Examiner(agent, teams).play(seeds, lambda: None)


@dataclasses.dataclass
class Examiner:
    agent: "BaseTeamAgent"
    teams: Teams
    reward_threshold: float | None = None

    def play(self, seeds: Sequence[int], before_step: Callable[[], None]) -> list[Episode]:
        greedy = getattr(self.agent.config, "eval_greedy", True)
        return evaluation_rollout(self.agent, self.teams, seeds, before_step, greedy)

    def report(self, played: Sequence[Episode]) -> None:
        """A team's episodes hold no surprises."""


def is_simulated(env: Any) -> bool:
    """Whether more copies cost next to nothing."""
    return isinstance(env, str) and env.startswith(("battle/", "game/"))


def open_for_evaluation(
    agent: "BaseTeamAgent | None",
    env: Any,
    kwargs: dict[str, Any],
    seeds: Sequence[int],
    cleanup: contextlib.ExitStack,
) -> Teams:
    count = min(len(seeds), _SIMULATED_COPIES) if is_simulated(env) else 1
    config = (agent and agent.config) or TeamConfig()
    teams = open_teams(config, env, kwargs, count, cleanup, seeds[0])
    if agent:
        require_same_spaces(agent.spaces, teams.spaces)
    return teams


def require_same_spaces(trained: TeamSpaces, found: TeamSpaces) -> None:
    if trained != found:
        raise UserError(
            f"The agent was trained on {trained.describe()}, but this environment has "
            f"{found.describe()}. Use the environment and the arguments that it was trained on."
        )


def _require_room(config: AnyTeamConfig, spaces: TeamSpaces, slots: int) -> None:
    """For episodes that all last `slots`, unless the run is too short to fill the buffer."""
    if isinstance(config, IPPOConfig):
        row = 4 * (spaces.obs_size + spaces.state_size + sum(config.hidden[:1]))
        rows = config.streams * slots * spaces.n_agents
        require_memory(3 * rows * row, f"{config.streams:,} episodes at once", "Lower num_envs.")
        return
    size, episodes = slot_type(spaces).itemsize, config.buffer_size
    stored = min(episodes * slots, 2 * config.steps + config.num_envs * slots)
    require_memory(
        stored * size,
        f"A buffer of {episodes:,} episodes of up to {slots - 1:,} steps",
        "Lower buffer_size.",
    )
    activations = 4 * spaces.n_agents * 16 * sum(config.hidden)
    require_memory(
        stored * size
        + slots * (config.batch_size * (4 * size + activations) + config.num_envs * size),
        "Training",
        "Lower batch_size, hidden, num_envs or buffer_size.",
    )


def _rehearse(config: AnyTeamConfig, spaces: TeamSpaces, parts: Parts, slots: Any) -> None:
    """One update of a throw-away agent, so that a fault in the user's code shows at once."""
    from parl_agents.agents.build_team import build_agent
    from parl_agents.ranks.spread import trying_shards

    copies = {name: copy.deepcopy(getattr(parts, name)) for name in ("model", "mixer")}
    config = msgspec.structs.replace(config, compile=False)
    agent: Any = build_agent(config, spaces, dataclasses.replace(parts, **copies))
    whole = np.zeros(len(slots), agent.slot_type)
    whole[list(slots.dtype.names)] = slots
    episodes = [whole, whole[: len(whole) // 2 + 1]]
    with trying_shards(agent):
        agent.learn(episodes if agent.ON_POLICY else pack(episodes))
