"""What the families share that have one agent in an environment."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import msgspec

from parl_agents.acting.base import Source
from parl_agents.acting.greedy_play import evaluation_envs, play, record, report_cut
from parl_agents.acting.step_source import LocalSource, env_maker
from parl_agents.actors.crew import hire
from parl_agents.actors.players import Player
from parl_agents.actors.source import ActorSource
from parl_agents.devices import choose_device, rank_devices
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.families import Assembly, family_of
from parl_agents.parts import Parts, own_parts
from parl_agents.realtime.making import is_live
from parl_agents.runs.gif import GifRecorder
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.schema import RunConfig
from parl_agents.spaces import Spaces
from parl_agents.teams.make import TEAM_PREFIXES

if TYPE_CHECKING:
    from parl_agents.training.learner import Learner
    from parl_agents.training.plan import Plan


class SoloFamily(Protocol):
    def require_suitable(self, spaces: Spaces) -> None:
        """Refuse an environment before Paddle loads."""

    def builder(self) -> Callable[..., Any]:
        """`build_agent(config, spaces, parts, device)`. Asking for it loads Paddle."""

    def fitted(
        self, config: Any, spaces: Spaces, parts: Parts, chosen: Collection[str]
    ) -> tuple[Any, float]:
        """An agent whose `config` says what the user's classes do, and an update's operations."""

    def rehearse(self, agent: Any) -> None:
        """One update on made-up steps, in the shapes of the run's own."""

    def learner(self, agent: Any, is_new: bool) -> "Learner": ...

    def player(self, agent: Any, env: Any, processes: int) -> Player: ...


def assemble(plan: "Plan", cleanup: contextlib.ExitStack) -> Assembly:
    config = plan.config
    if config.env.startswith(TEAM_PREFIXES):
        other = "qmix" if base_of(config) == "dqn" else "mappo"
        raise UserError(f"{config.env} has a team of agents. Use: parl-agents train {other}")
    if config.sessions or is_live(plan.parts.env):
        from parl_agents.families import live

        return live.assemble(plan, cleanup)
    copies = 1 if config.actors else config.num_envs
    envs = EnvGroup(env_maker(config, plan.parts.env, config.env_kwargs), copies)
    cleanup.callback(envs.close)
    check_spaces(config, envs.spaces, start := plan.start())
    envs.check()
    crew = hire(config, cleanup)
    learner, device = build_learner(plan, envs.spaces, start, cleanup)
    agent, config = learner.agent, plan.config
    local = LocalSource(envs, cast(Any, agent), config.seed)
    source: Source = local
    if crew:
        player = _family(config).player(agent, plan.parts.env, len(crew.links))
        source = ActorSource(crew, player, agent, plan.parts)
    examiner = Examiner(agent, envs.maker, envs.reward_threshold, cleanup, None if crew else local)
    return Assembly(source, learner, examiner, device)


def check_spaces(config: RunConfig, spaces: Spaces, start: dict[str, Any] | None) -> None:
    """`start` is the stored state that the run begins with."""
    _family(config).require_suitable(spaces)
    if start:
        require_same_spaces(msgspec.convert(start["spaces"], Spaces), spaces)


def build_learner(
    plan: "Plan", spaces: Spaces, start: dict[str, Any] | None, cleanup: contextlib.ExitStack
) -> tuple["Learner", str]:
    """The learner with its agent, and its device with the reason. It fits `plan.config`."""
    family, parts = _family(plan.config), plan.parts
    build_agent = family.builder()

    from parl_agents.ranks.spread import on_ranks, trying_shards

    agent, operations = family.fitted(plan.config, spaces, parts, plan.chosen)
    config = plan.config = agent.config
    device, reason = choose_device(config.device, operations)
    if "algorithm" in own_parts(config) or (config.model and rank_devices(config.device)):
        spare = dataclasses.replace(parts, model=copy.deepcopy(parts.model))
        trial = build_agent(msgspec.structs.replace(config, compile=False), spaces, spare)
        with trying_shards(trial):  # So that a fault in the user's loss shows at once.
            family.rehearse(trial)
    if device != "cpu":
        agent = build_agent(config, spaces, parts, device)
    cleanup.enter_context(on_ranks(agent, build_agent, parts))
    if start and not plan.checkpoint:
        agent.start_from(start["agent"])
    # Whether live observations have masks is not yet known, so their replay is laid out later.
    learner = family.learner(agent, is_new=not (plan.checkpoint or config.sessions))
    return learner, f"{device} ({reason})"


def load_paddle(config: RunConfig) -> None:
    _family(config).builder()


def warm_up(agent: Any) -> None:
    """Compile the update now, and undo it. Compiling would hold up live sessions' threads."""
    before = copy.deepcopy(agent.state_dict())
    _family(agent.config).rehearse(agent)
    agent.load_state_dict(before)


def build(config: RunConfig, spaces: dict[str, Any], parts: Parts) -> Any:
    return _family(config).builder()(config, msgspec.convert(spaces, Spaces), parts)


def evaluate(
    agent: Any, env: Any, kwargs: dict[str, Any], seeds: Sequence[int], gif: Path | None
) -> list[Episode]:
    recorder = GifRecorder(gif) if gif else None
    config = agent.config or RunConfig()
    maker, max_steps = env_maker(config, env, kwargs), config.eval_max_steps
    if is_live(env):
        from parl_agents.families import live

        if gif:
            raise UserError("A live source has no pictures to record. Drop gif.")
        return live.evaluate(agent, maker, seeds)
    with contextlib.closing(evaluation_envs(maker, len(seeds))) as envs:
        require_same_spaces(agent.spaces, envs.spaces)
        if agent.spaces is None:
            _require_plain_fit(agent, envs.spaces)
        played = play(agent, envs, seeds, max_steps)
    if recorder:
        record(agent, maker, seeds[0], max_steps, recorder)
    report_cut(played, envs, max_steps)
    return played


def _family(config: RunConfig) -> SoloFamily:
    return cast(SoloFamily, family_of(config.FAMILY))


@dataclasses.dataclass
class Examiner:
    agent: Any
    maker: EnvMaker
    reward_threshold: float | None
    cleanup: contextlib.ExitStack
    source: LocalSource | None = None

    @functools.cached_property
    def _envs(self) -> EnvGroup:
        envs = evaluation_envs(self.maker, self.agent.config.eval_episodes)
        self.cleanup.callback(envs.close)
        return envs

    def play(self, seeds: Sequence[int], before_step: Callable[[], None]) -> list[Episode]:
        played = play(self.agent, self._envs, seeds, self.agent.config.eval_max_steps, before_step)
        if self.source and self._envs.envs[0].unwrapped is self.source.envs.envs[0].unwrapped:
            self.source.rebuild()  # There is only one object, and it was in a training episode.
        return played

    def report(self, played: Sequence[Episode]) -> None:
        report_cut(played, self._envs, self.agent.config.eval_max_steps)


def _require_plain_fit(agent: Any, found: Spaces) -> None:
    """An agent that was built by hand takes one float array, and counts its actions from 0."""
    obs = found.example(1).get("obs")
    if (
        obs is None
        or found.first_action
        or found.action_array
        or agent.q_values(obs[0]).size != found.n_actions
    ):
        raise UserError(f"The agent does not fit this environment, which has {found.describe()}.")


def require_same_spaces(trained: Spaces | None, found: Spaces) -> None:
    if trained and msgspec.structs.replace(trained, masked=found.masked) != found:
        raise UserError(
            f"The agent was trained on {trained.describe()}, but this environment has "
            f"{found.describe()}. Use the environment that it was trained on, without frame "
            "stacking of your own."
        )
