"""The requests, and their answers."""

import collections
import hmac
import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import http, web

from parl_agents.errors import ClosedError, FullError, UserError
from parl_agents.realtime.episode import LiveEpisode
from parl_agents.realtime.own_loop import Live

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Body = TypeVar("Body")
_STATUS = {ClosedError: 410, FullError: 429}
_REMEMBERED_EPISODES = 1000  # Closed ones, so that a late call is told why it fails.


class Act(msgspec.Struct, forbid_unknown_fields=True):
    obs: Any
    mask: list[bool | int] | None = None
    reward: float | None = None


class Reward(msgspec.Struct, forbid_unknown_fields=True):
    reward: float
    decision: int | None = None
    key: Annotated[str, msgspec.Meta(max_length=200)] | int | None = None


class Executed(msgspec.Struct, forbid_unknown_fields=True):
    action: Any
    decision: int | None = None


class End(msgspec.Struct, forbid_unknown_fields=True):
    obs: Any = None
    mask: list[bool | int] | None = None
    reward: float | None = None
    truncated: bool = False
    keep_open: bool = False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def application(live: Live, token: str | None, max_body_bytes: int) -> web.Application:
    episodes = _Episodes(live)
    app = web.Application(client_max_size=max_body_bytes, middlewares=[_guard(token)])
    app.router.add_get("/status", episodes.status)
    app.router.add_post("/episodes", episodes.open)
    app.router.add_delete("/episodes/{id}", episodes.close)
    for call in (episodes.act, episodes.reward, episodes.executed, episodes.end):
        app.router.add_post(f"/episodes/{{id}}/{call.__name__}", call)
    return app


class _Episodes:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._by_id: dict[str, LiveEpisode] = {}
        self._latest: dict[int, str] = {}  # The id, by session.
        self._closed: collections.deque[str] = collections.deque()

    async def status(self, _: web.Request) -> web.Response:
        return _json({"running": self._live.running, **self._live.statistics()})

    async def open(self, _: web.Request) -> web.Response:
        episode, name = self._live.open(), secrets.token_hex(12)
        if before := self._latest.get(episode.session):
            self._closed.append(before)
        if len(self._closed) > _REMEMBERED_EPISODES:
            del self._by_id[self._closed.popleft()]
        self._by_id[name], self._latest[episode.session] = episode, name
        return _json({"episode": name}, 201)

    async def act(self, request: web.Request) -> web.Response:
        episode, body = await self._read(request, Act)
        if self._live.holds_answers:
            action = await episode.act_async(body.obs, body.mask, reward=body.reward)
        else:  # Quicker than passing it to a thread.
            action = episode.act(body.obs, body.mask, reward=body.reward)
        return _json({"action": action, "decision": episode.decision, "missed": episode.missed})

    async def reward(self, request: web.Request) -> web.Response:
        episode, body = await self._read(request, Reward)
        episode.reward(body.reward, body.decision, body.key)
        return _json({})

    async def executed(self, request: web.Request) -> web.Response:
        episode, body = await self._read(request, Executed)
        episode.executed(body.action, body.decision)
        return _json({})

    async def end(self, request: web.Request) -> web.Response:
        episode, body = await self._read(request, End)
        episode.end(**msgspec.structs.asdict(body))
        return _json({"decisions": episode.decision + 1, "return": episode.total_reward})

    async def close(self, request: web.Request) -> web.Response:
        self._episode(request).close()
        return _json({})

    def _episode(self, request: web.Request) -> LiveEpisode:
        if (episode := self._by_id.get(request.match_info["id"])) is None:
            raise web.HTTPNotFound(text="There is no such episode. Open one: POST /episodes")
        return episode

    async def _read(self, request: web.Request, form: type[Body]) -> tuple[LiveEpisode, Body]:
        episode = self._episode(request)
        try:
            return episode, msgspec.json.decode(await request.read() or b"{}", type=form)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"The body is not the JSON that this call takes: {error}") from None
        except (ConnectionError, web.RequestPayloadError, http.HttpProcessingError):
            raise UserError("The body broke off, or its chunks are malformed.") from None
        except RecursionError:
            raise UserError("The body is nested too deeply.") from None


def _guard(token: str | None) -> Any:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token:
            given = request.headers.get("Authorization", "").encode(errors="surrogateescape")
            if not hmac.compare_digest(given, expected):
                return _json({"error": "Send the header `Authorization: Bearer TOKEN`."}, 401)
        elif "Origin" in request.headers or not is_loopback(_host_of(request)):
            # Otherwise any page in a browser on this machine could train the agent.
            return _json({"error": "Requests from web pages or for other hosts need a token."}, 403)
        try:
            return await handler(request)
        except UserError as error:
            return _json({"error": str(error)}, _STATUS.get(type(error), 400))
        except web.HTTPClientError as error:
            return _json({"error": error.text}, error.status)

    return guard


def _host_of(request: web.Request) -> str:
    host = request.headers.get("Host", "localhost")
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


_encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=_encode(value), status=status, content_type="application/json")
