"""Makes each session's source from what users pass as an environment."""

import copy
from typing import Any

from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.realtime.clock import Clock, Rules
from parl_agents.realtime.sources import Clocked, LiveSource


def is_live(env: Any) -> bool:
    """Whether this is, or names, a LiveSource or a class of them. Nothing is made."""
    maker = EnvMaker(env)
    named = env if maker.is_instance else maker.factory
    return isinstance(named, LiveSource) or (
        isinstance(named, type) and issubclass(named, LiveSource)
    )


class SourceMaker:
    """`first` is made at once, to show the spaces, and becomes the first session's."""

    def __init__(self, maker: EnvMaker, rules: Rules, clock: Clock) -> None:
        self._maker, self._rules, self._clock = maker, rules, clock
        self.first = self._made()
        self._unused: list[LiveSource] = [self.first]
        if not isinstance(self.first, Clocked) and maker.max_episode_steps:
            raise UserError("A live source ends its own episodes. Drop max_episode_steps.")

    def __call__(self) -> LiveSource:
        return self._unused.pop() if self._unused else self._made()

    def close(self) -> None:
        for source in self._unused:
            source.close()

    def _made(self) -> LiveSource:
        maker = self._maker
        named = maker.env if maker.is_instance else maker.factory
        if isinstance(named, LiveSource):
            if maker.kwargs:
                raise UserError("env_kwargs cannot reach a live source's object. Pass its class.")
            return copy.copy(named)
        made = maker.bare()
        if isinstance(made, LiveSource):
            return made
        if hasattr(made, "send_action") and not hasattr(made, "step"):
            raise UserError(
                f"{type(made).__name__} does not say what its actions are. Pass it as "
                f"parl_agents.Polled({type(made).__name__}, action_space=N)."
            )
        return Clocked(maker, self._rules, self._clock, made)
