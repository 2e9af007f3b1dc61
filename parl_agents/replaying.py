"""Plays battles with a run's team, or at random, and writes their replay."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

from parl_agents.acting.rollouts import play
from parl_agents.errors import UserError
from parl_agents.evaluation import Evaluation, environment_for, evaluation_seeds
from parl_agents.families.teams import Examiner, open_for_evaluation
from parl_agents.loading import open_run
from parl_agents.parts import Parts
from parl_agents.teams.random_actor import random_actor

MAX_EPISODES = 1000
_RANDOM_EPISODES = 10


class Replay(NamedTuple):
    files: list[Path]  # Empty if the environment writes its replays to a place of its own.
    evaluation: Evaluation


def replay_run(
    run: str | Path | None = None,
    env: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    policy: str | None = None,
    out: str | Path | None = None,
    gif: bool = False,
    checkpoint: str = "latest",
    model: Any = None,
    algorithm: Any = None,
    mixer: Any = None,
) -> Replay:
    """`policy="random"` takes the place of a run. The files go to `out`, or else to `replays` in
    the run's folder or the current one.
    """
    if policy not in (None, "random") or (run is None) == (policy is None):
        raise UserError("Name a run, or else play at random: --env battle/3m --policy random")
    if episodes is not None and not 1 <= episodes <= MAX_EPISODES:
        raise UserError(f"A replay holds from 1 to {MAX_EPISODES:,} episodes, not {episodes:,}.")
    agent = None
    if run is not None:
        parts = Parts(algorithm, env, model, mixer)
        agent = open_run(run, checkpoint, parts, ["replay"], needs_env=True)
        if agent.FAMILY != "teams":
            raise UserError(f"One agent is recorded with: parl-agents evaluate {run} --gif FILE")
    elif env is None:
        raise UserError("Name the environment too: --env battle/3m")
    usual = min(agent.config.check_episodes, MAX_EPISODES) if agent else _RANDOM_EPISODES
    seeds = evaluation_seeds(episodes or usual, seed)
    with contextlib.ExitStack() as cleanup:
        env, kwargs = environment_for(agent and agent.config, env, None)
        teams = open_for_evaluation(agent, env, kwargs, seeds, cleanup)
        teams.start_recording()
        if agent:
            played = Examiner(agent, teams).play(seeds, lambda: None)
        else:
            actor = random_actor(seed)
            played = [episode.outcome for episode in play(lambda: actor, teams, seeds)]
        folder = Path(out) if out else Path(run or ".", "replays")
        return Replay(teams.save_replay(folder.expanduser(), gif), Evaluation.of(played))
