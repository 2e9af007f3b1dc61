"""The environment's env_kwargs, with their ranges and defaults."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from parl_agents.battle.checking import checked
from parl_agents.errors import UserError

BasisPoints = Annotated[float, Meta(ge=0, le=1000)]  # The bounds keep out NaN.
Positive = Annotated[float, Meta(gt=0, le=1e12)]
IMPACT_UNITS = 1000  # The size of the trade that moves its price by impact_bps.


class FileFormat(msgspec.Struct, frozen=True):
    """What a price file may leave open."""

    time_column: str | None = None
    price_column: str | None = None
    volume_column: str | None = None
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    cumulative_volume: bool | None = None
    max_gap_seconds: Positive | None = None


class Options(FileFormat, frozen=True):
    side: Literal["buy", "sell"] = "buy"
    quantity: Positive = 10_000
    ticks: Annotated[int, Meta(ge=2, le=1000)] = 24
    reward: Literal["gain", "sign"] = "gain"
    spread_bps: BasisPoints = 2.0
    fee_bps: BasisPoints = 1.0
    impact_bps: BasisPoints = 0.5
    held_out: bool = False

    market: Literal["mean_reverting", "random_walk"] = "mean_reverting"
    volatility_bps: BasisPoints = 5.0
    half_life_ticks: Positive = 2.0

    prices: str | None = None
    prices_checksum: str | None = None
    held_out_share: Annotated[float, Meta(gt=0, le=1)] = 0.2

    @property
    def file_format(self) -> FileFormat:
        return FileFormat(*(getattr(self, name) for name in FileFormat.__struct_fields__))


def read_options(env_kwargs: dict[str, Any]) -> Options:
    _refuse_unknown_choices(env_kwargs)
    options = checked(env_kwargs, Options, "the env_kwargs of trading")
    if options.prices:
        _refuse_idle(options, ["market", "volatility_bps", "half_life_ticks"], "with a price file")
    else:
        _refuse_idle(options, [*FileFormat.__struct_fields__, "held_out_share"], "without prices")
    if options.market == "random_walk":
        _refuse_idle(options, ["half_life_ticks"], "in a random walk")
    if options.impact_bps * options.quantity / IMPACT_UNITS > 5000:
        raise UserError(
            f"At impact_bps {options.impact_bps:g} for each {IMPACT_UNITS:,} units, the quantity "
            f"{options.quantity:,.0f} would move the price by over half. Lower one of them."
        )
    return options


def _refuse_unknown_choices(env_kwargs: dict[str, Any]) -> None:
    for field in msgspec.structs.fields(Options):
        kind, value = inspect.type_info(field.type), env_kwargs.get(field.name)
        kind = kind.types[0] if isinstance(kind, inspect.UnionType) else kind
        if isinstance(kind, inspect.LiteralType) and value not in (None, *kind.values):
            choices = " or ".join(map(str, kind.values))
            raise UserError(f"{field.name} in env_kwargs must be {choices}, not {value!r}.")


def _refuse_idle(options: Options, names: list[str], when: str) -> None:
    usual = Options()
    for name in names:
        if getattr(options, name) != getattr(usual, name):
            raise UserError(f"{name} does nothing {when}. Drop it from env_kwargs.")
