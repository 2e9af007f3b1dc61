"""Plays whole episodes in all copies of a team's environment, in lockstep."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.acting.team import Actor, TeamActing
from parl_agents.console import say
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.seeding import Purpose, borrowed_globals, generator
from parl_agents.spaces import Columns
from parl_agents.teams.base import Ending, Teams

LONGEST_EPISODE = 10_000  # Where the environment names no limit, an episode is cut here.
_MAX_CRASHES = 5  # Of one episode.
_OUTCOME_ONLY = np.dtype([("reward", np.float32, (1,)), ("terminated", bool, (1,))])


class TeamEpisode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]  # The numbers in the last step's info, such as battle_won.
    slots: np.ndarray  # What `EpisodeBuffer.add` takes.

    @property
    def outcome(self) -> Episode:
        return Episode(self.total_reward, self.length, self.info)


class Notes(NamedTuple):
    """What `play` records for learning. Without them, an episode's slots hold only its outcome."""

    slot_type: np.dtype
    latest: Columns  # The actor's, of its last call.


def rollout(
    agent: TeamActing,
    teams: Teams,
    seeds: Sequence[int],
    before_step: Callable[[], None] = lambda: None,
) -> list[TeamEpisode]:
    """One exploring episode for each seed. The agent's epsilon moves on only afterwards."""
    epsilon, notes = agent.epsilon, Notes(agent.slot_type, {})

    def new_actor() -> Actor:
        return agent.actor(len(teams), epsilon, agent.rng, notes.latest)

    with agent.evaluating():
        episodes = play(new_actor, teams, seeds, before_step, notes)
    agent.steps += sum(episode.length for episode in episodes)
    agent.observe([episode.slots for episode in episodes])
    return episodes


def evaluation_rollout(
    agent: TeamActing,
    teams: Teams,
    seeds: Sequence[int],
    before_step: Callable[[], None] = lambda: None,
    greedy: bool = True,
) -> list[Episode]:
    """One episode for each seed, without exploration. It changes nothing in the agent."""
    rng, epsilon, played = generator(seeds[0], Purpose.EVALUATION), None if greedy else 0.0, []
    with agent.evaluating(), borrowed_globals(seeds[0]):
        for start in range(0, len(seeds), len(teams)):  # So that only one round's slots are held.
            some = seeds[start : start + len(teams)]
            episodes = play(lambda: agent.actor(len(teams), epsilon, rng), teams, some, before_step)
            played += [episode.outcome for episode in episodes]
    return played


def play(
    new_actor: Callable[[], Actor],
    teams: Teams,
    seeds: Sequence[int],
    before_step: Callable[[], None] = lambda: None,
    notes: Notes | None = None,
) -> list[TeamEpisode]:
    """An episode for each seed, in their order. One that a crash broke is played again."""
    played: dict[int, TeamEpisode] = {}
    notes = notes or Notes(_OUTCOME_ONLY, {})
    for _ in range(_MAX_CRASHES):
        waiting = [index for index in range(len(seeds)) if index not in played]
        for start in range(0, len(waiting), len(teams)):
            indices = waiting[start : start + len(teams)]
            whole = _play_round(new_actor(), teams, [seeds[i] for i in indices], before_step, notes)
            played |= {indices[copy]: episode for copy, episode in whole.items()}
        if len(played) == len(seeds):
            return [played[index] for index in range(len(seeds))]
        say("The game crashed. Its episode is dropped, and played again.")
    raise UserError(f"The game crashed {_MAX_CRASHES} times in a row. Check it: parl-agents doctor")


def _play_round(
    act: Actor, teams: Teams, seeds: Sequence[int], before_step: Callable[[], None], notes: Notes
) -> dict[int, TeamEpisode]:
    limit = teams.episode_limit or LONGEST_EPISODE
    slots = np.zeros((min(limit + 1, 64), len(teams)), notes.slot_type)  # [T + 1, K]
    running, totals = np.arange(len(teams)) < len(seeds), np.zeros(len(teams))
    ends: dict[int, tuple[int, Ending]] = {}
    teams.reset(seeds)
    for time in range(limit + 1):
        before_step()
        if time == len(slots):
            slots = np.concatenate([slots, np.zeros_like(slots)], dtype=slots.dtype)
        slot, actions = slots[time], act(teams.obs, teams.mask)
        if notes.slot_type is not _OUTCOME_ONLY:
            slot["obs"], slot["state"], slot["mask"] = teams.obs, teams.state, teams.mask
            slot["action"] = actions
        for name, note in notes.latest.items():
            slot[name] = note
        if len(ends) == len(seeds):
            break
        rewards, endings = teams.step(actions, running)
        slot["reward"] = rewards[:, None]
        if "own_reward" in (slots.dtype.names or ()):
            slot["own_reward"] = (
                rewards[:, None] if teams.own_rewards is None else teams.own_rewards
            )
        totals += rewards
        if time + 1 == limit:
            endings = dict.fromkeys(np.flatnonzero(running).tolist(), Ending(False, {})) | endings
        for copy, ending in endings.items():
            running[copy], slot["terminated"][copy] = False, ending.terminated
            ends[copy] = (time + 1, ending)
    whole = slots.view((np.void, slots.itemsize))  # Copied at once, with the gaps between fields.
    return {
        copy: TeamEpisode(
            float(totals[copy]), steps, end.info, whole[: steps + 1, copy].copy().view(slots.dtype)
        )
        for copy, (steps, end) in ends.items()
        if not end.broken
    }
