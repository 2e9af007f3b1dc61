"""The real StarCraft Multi-Agent Challenge, with one game process for each copy."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from parl_agents.errors import UserError, suggestion
from parl_agents.processes.guard import Ward
from parl_agents.teams import sc2_setup
from parl_agents.teams.base import check_replay_prefix
from parl_agents.teams.copies import Copies, Outcome, View
from parl_agents.teams.pymarl_team import PyMarlTeam

_DIFFICULTIES = tuple("123456789A")


class StarCraftTeam(PyMarlTeam):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.launched = False
        if env.obs_timestep_number:  # SMAC then returns one number more than it declares.
            obs_size = self.spaces.obs_size + 1
            joined = self.spaces.n_agents * obs_size
            self.spaces = msgspec.structs.replace(
                self.spaces,
                obs_size=obs_size,
                state_size=joined if env.obs_instead_of_state else self.spaces.state_size,
            )

    def reset(self, seed: int, view: View) -> None:
        from pysc2.lib.remote_controller import ConnectError
        from pysc2.lib.sc_process import SC2LaunchError

        if self.launched:
            # Until it has counted an episode, and it counts none that crashed or was cut, SMAC
            # starts another game on each reset and shrinks all later rewards.
            self.env._episode_count = max(1, self.env._episode_count)
        restarts = self.env.force_restarts
        try:
            self.env.reset()
            if self.launched and self.env.force_restarts > restarts:
                self.env.reset()  # A crash in a reset can leave it with the last episode's units.
        except (SC2LaunchError, ConnectError) as error:
            raise UserError(
                f"StarCraft II did not start: {error}\nCheck that the game is complete, and that "
                "it starts by itself."
            ) from error
        self.launched = True
        self._show(view)

    def _outcome(self, result: Any) -> Outcome:
        outcome = super()._outcome(result)
        return outcome._replace(broken=not outcome.info)


class StarCraftTeams(Copies):
    """A game starts with its copy's first reset. Threads suffice, since each only waits for one."""

    teams: Sequence[StarCraftTeam]

    def __init__(
        self,
        map_name: str,
        kwargs: dict[str, Any],
        seeds: Sequence[int],
        max_episode_steps: int | None,
    ) -> None:
        env_class = sc2_setup.import_smac().StarCraft2Env
        sc2_setup.check_map_name(map_name)
        arguments = _arguments(env_class, map_name, kwargs)
        self._game = sc2_setup.game_folder(arguments.get("game_version"))
        sc2_setup.check_map_file(self._game, map_name)
        _guard_games()
        teams = [StarCraftTeam(env_class(**arguments | {"seed": seed})) for seed in seeds]
        super().__init__(teams, max_episode_steps, "sum")
        self._replay_dir = str(arguments.get("replay_dir") or "")
        self._replay_prefix = arguments.get("replay_prefix") or map_name
        self._threads = ThreadPoolExecutor(len(teams), thread_name_prefix="sc2")

    def save_replay(self, folder: Path, gif: bool = False) -> list[Path]:
        """The game records every episode from its launch."""
        # pysc2 puts a relative replay_dir inside the game's own folder of replays.
        folder = self._game / "Replays" / self._replay_dir if self._replay_dir else folder.resolve()
        before = set(folder.glob("*.SC2Replay"))
        for index, team in enumerate(self.teams):
            # A file's name ends with the time in seconds, which the copies would share.
            suffix = f"_{index}" if len(self) > 1 else ""
            team.env.replay_dir = str(folder)
            team.env.replay_prefix = f"{self._replay_prefix}{suffix}"
        super().save_replay(folder, gif)
        return sorted(set(folder.glob("*.SC2Replay")) - before)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)  # A game that is starting cannot be closed yet.
        super().close()

    def _map(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        return list(self._threads.map(function, *arguments))


@functools.cache
def _guard_games() -> None:
    """pysc2 ends a game only if this process ends in good order."""
    from pysc2.lib.sc_process import StarcraftProcess

    launch, shut_down = StarcraftProcess._launch, StarcraftProcess._shutdown
    wards: dict[Any, Ward] = {}

    def guarded_launch(game: Any, *arguments: Any, **options: Any) -> Any:
        process = launch(game, *arguments, **options)
        wards[game] = Ward(process.pid)
        return process

    def guarded_shutdown(game: Any) -> None:
        shut_down(game)
        if ward := wards.pop(game, None):
            ward.end()

    StarcraftProcess._launch, StarcraftProcess._shutdown = guarded_launch, guarded_shutdown


def _arguments(env_class: type, map_name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    known = inspect.signature(env_class).parameters
    for key in kwargs:
        if key not in known:
            raise UserError(f"SMAC has no argument '{key}'.{suggestion(key, known)}")
    if kwargs.get("map_name", map_name) != map_name:
        raise UserError(f"sc2/{map_name} and map_name={kwargs['map_name']} differ. Name one map.")
    if not isinstance(kwargs.get("game_version") or "", str):
        raise UserError('game_version must be text with three numbers, such as "4.10.0".')
    if kwargs.get("heuristic_ai"):
        raise UserError("With heuristic_ai, SMAC's script plays in place of your team. Drop it.")
    check_replay_prefix(kwargs.get("replay_prefix"))
    difficulty = str(kwargs.get("difficulty", known["difficulty"].default))
    if difficulty not in _DIFFICULTIES:
        raise UserError(f"difficulty must be 1 to 9 or A, but is {difficulty}.")
    return kwargs | {"map_name": map_name, "difficulty": difficulty}
