"""Makes each session's source from what users pass as an environment."""

import copy
from typing import Any

from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.realtime.clock import Clock, Rules
from parl_agents.realtime.sources import Clocked, LiveSource, Polled


def is_live(env: Any) -> bool:
    """Whether this is, or names, a LiveSource or a class of them. Nothing is made."""
    named = _named(EnvMaker(env))
    return isinstance(named, LiveSource) or (
        isinstance(named, type) and issubclass(named, LiveSource)
    )


def _named(maker: EnvMaker) -> Any:
    return maker.env if maker.is_instance else maker.factory


class SourceMaker:
    """`first` is made at once, to show the spaces, and becomes the first session's."""

    def __init__(self, maker: EnvMaker, rules: Rules, clock: Clock) -> None:
        self._maker, self._rules, self._clock = maker, rules, clock
        self.first = self._made()
        self._unused: list[LiveSource] = [self.first]
        if not isinstance(self.first, Clocked) and maker.max_episode_steps:
            raise UserError("A live source ends its own episodes. Drop max_episode_steps.")

    @property
    def is_one_object(self) -> bool:
        named = _named(self._maker)
        is_object = self._maker.is_instance or isinstance(named, LiveSource)
        return is_object and not isinstance(named, Polled)

    def __call__(self) -> LiveSource:
        return self._unused.pop() if self._unused else self._made()

    def close(self) -> None:
        for source in self._unused:
            source.close()

    def _made(self) -> LiveSource:
        maker, named = self._maker, _named(self._maker)
        if isinstance(named, LiveSource):
            if maker.kwargs:
                raise UserError("env_kwargs cannot reach a live source's object. Pass its class.")
            return copy.copy(named) if isinstance(named, Polled) else named
        made = maker.bare()
        if isinstance(made, LiveSource):
            return made
        return Clocked(maker, self._rules, self._clock, made)
