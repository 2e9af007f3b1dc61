"""Each known cause of a run that does not learn, as a function of its records."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parl_agents.diagnosis.records import Records
from parl_agents.settings.resolve import environment_preset

_FEW_UPDATES, _FEW_SYNCS, _FEW_STEPS_EACH = 200, 10, 1000
_LARGE_OBSERVATION, _LARGE_REWARD, _TINY = 200.0, 500.0, 2e-3


class Finding(NamedTuple):
    name: str
    evidence: str
    advice: str


class Found(NamedTuple):
    evidence: str
    advice: str


Check = Callable[[Records], Found | None]


def no_reward(run: Records) -> Found | None:
    if not run.census or run.census["lowest_reward"] or run.census["highest_reward"]:
        return None
    explore = "epsilon_decay_steps" if run.has("epsilon_decay_steps") else "entropy_weight"
    explore += " or epsilon_hold_steps" * run.has("epsilon_hold_steps")
    return Found(
        f"Every reward in {run.census['steps']:,.0f} steps was 0, so there was nothing to learn.",
        f"Check that step() returns the reward. If it is only rare, raise {explore}, or add "
        "rewards on the way to it.",
    )


def no_true_end(run: Records) -> Found | None:
    census = run.census
    if not census or census["true_ends"]:
        return None
    shortest, longest = census["shortest_episode"], census["longest_episode"]
    if shortest < longest:
        return Found(
            f"Episodes lasted {shortest:,.0f} to {longest:,.0f} steps, yet each was reported as "
            "cut by a time limit. So the value goes on after every end, and failing costs nothing.",
            "Return terminated=True from step() for a true end, and truncated only for the limit.",
        )
    if run.has_improved:
        return None  # A task that only a time limit ends.
    if not longest and census["steps"] < _FEW_STEPS_EACH * run.config.streams:
        return None
    if not longest:
        return Found(
            f"No episode ended in {census['steps']:,.0f} steps.",
            "Check the flags that step() returns. For a task with no end, set max_episode_steps.",
        )
    return Found(
        f"Every episode ran into the time limit, at {longest:,.0f} steps.",
        "If the task has a goal that ends it, it was never reached: explore more or raise "
        "max_episode_steps. If the last step is a true end, return terminated=True there.",
    )


def values_too_large(run: Records) -> Found | None:
    value = next((v for k in ("q", "q_taken_mean", "value") if (v := run.lately(k))), None)
    if not run.census or value is None or run.setting("common_reward") is False:
        return None
    rewards = np.array([run.census["lowest_reward"], run.census["highest_reward"]])
    rewards = rewards.clip(-1, 1) if run.setting("clip_rewards") else rewards
    rewards = rewards * (run.setting("reward_scale") or 1)
    gamma = run.config.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else max(run.census["longest_episode"], 1)
    low, high = min(rewards[0], 0) * horizon, max(rewards[1], 0) * horizon
    if low - (spare := 0.2 * (high - low) + 1) <= value <= high + spare:
        return None
    syncs = [name for name in run.config.TARGET_SYNCS if run.setting(name)]
    advice = f"Lower lr ({run.config.lr:g}) or gamma"
    advice += f", and move the target network more slowly ({syncs[0]})" if syncs else ""
    return Found(
        f"The learned values average {value:.4g}. With rewards from {rewards[0]:.4g} to "
        f"{rewards[1]:.4g} and gamma {gamma:g}, none can be outside {low:.4g} to {high:.4g}.",
        f"{advice}. If the loss is your own, test it: parl-agents check",
    )


def exploration_never_fell(run: Records) -> Found | None:
    epsilon, config = run.last("epsilon"), run.config
    usual_end = environment_preset(type(config), config.env).get("epsilon_end", 0)
    if epsilon <= 0.5 or config.epsilon_end == usual_end > 0.5:  # Tiny games explore throughout.
        return None
    return Found(
        f"At the end, {epsilon:.0%} of the actions were still random.",
        f"Lower epsilon_end ({config.epsilon_end:g})."
        if config.epsilon_end > 0.5
        else f"Lower epsilon_decay_steps ({config.epsilon_decay_steps:,}) to a part of the run's "
        f"{run.last('steps'):,.0f} steps, or train longer.",
    )


def exploration_ended_early(run: Records) -> Found | None:
    config = run.config
    if not run.has("epsilon_end") or run.setting("noisy") or config.epsilon_end > 0.05:
        return None
    decay = config.epsilon_decay_steps * (config.epsilon_start > config.epsilon_end)
    needed = max(run.setting("learning_starts") or 0, run.last("steps") / 200)
    if run.has_improved or decay > needed:
        return None
    return Found(
        f"Random actions were down to {config.epsilon_end:.0%} after {decay:,} of "
        f"{run.last('steps'):,.0f} steps, and the returns never rose.",
        "Raise epsilon_decay_steps to a tenth of the run or more, with an epsilon_start of 1.",
    )


def too_few_updates(run: Records) -> Found | None:
    if (updates := run.last("updates")) >= _FEW_UPDATES or run.config.init:
        return None
    levers = {
        "learning_starts": "lower", "train_every_steps": "lower", "updates_per_train": "raise",
        "updates_per_episode": "raise", "rollout_steps": "lower", "epochs": "raise",
    }  # fmt: skip
    ways = [f"{way} {k} ({run.setting(k):g})" for k, way in levers.items() if run.has(k)]
    return Found(
        f"The run made {updates:,.0f} updates in {run.last('steps'):,.0f} steps. Even an easy task "
        "takes some hundreds.",
        f"Raise steps, or {' or '.join(ways)}.",
    )


def too_few_target_syncs(run: Records) -> Found | None:
    for name, count in (
        ("target_sync_steps", lambda every: run.last("steps") // every),
        ("target_sync_episodes", lambda every: run.last("episodes") // every),
        ("target_tau", lambda share: run.last("updates") * share),
    ):
        value = run.setting(name)
        if value and (syncs := count(value)) < _FEW_SYNCS and run.last("updates") >= _FEW_UPDATES:
            return Found(
                f"The target network was renewed {syncs:.0f} times. A reward moves only "
                f"{run.setting('n_step') or 'a few'} steps back with each.",
                f"{'Raise' if name == 'target_tau' else 'Lower'} {name} ({value:g}).",
            )
    return None


def badly_scaled_observations(run: Records) -> Found | None:
    size = run.census.get("largest_observation", 0)
    if not size or _TINY <= size <= _LARGE_OBSERVATION or run.config.normalize_observations:
        return None
    return Found(
        f"The largest number in an observation was {size:.3g}. Networks learn from about 1.",
        "Set normalize_observations, or scale them in the environment.",
    )


def badly_scaled_rewards(run: Records) -> Found | None:
    if not run.census or run.setting("normalize_rewards"):
        return None
    size = max(-run.census["lowest_reward"], run.census["highest_reward"])
    size = (
        min(size, 1) if run.setting("clip_rewards") else size * (run.setting("reward_scale") or 1)
    )
    if not size or _TINY <= size <= _LARGE_REWARD:
        return None
    lever = next(filter(run.has, ("normalize_rewards", "reward_scale")), None)
    return Found(
        f"The largest reward that was learned from was {size:.3g}. Networks learn values near 1.",
        f"Set {lever}." if lever else f"Multiply the rewards by {1 / size:.1g} in the environment.",
    )


def collapsed_entropy(run: Records) -> Found | None:
    entropy = run.lately("entropy")
    if entropy is None:
        return None
    actions, array = run.spaces["n_actions"], run.spaces.get("action_array")
    if array and array["dtype"].startswith("float"):
        has_collapsed = entropy < run.column("entropy")[0] - actions * math.log(20)
    else:
        has_collapsed = actions > 1 and entropy < 0.03
    if not has_collapsed:
        return None
    return Found(
        f"The policy's entropy is down to {entropy:.3g}, so it no longer tries anything else.",
        f"Lower lr ({run.config.lr:g}), or raise entropy_weight ({run.config.entropy_weight:g}).",
    )


def peaked_and_fell(run: Records) -> Found | None:
    returns = run.column("eval_return")
    if len(returns) < 4:
        return None
    top = int(returns.argmax())
    final = run.summary.get("eval_return")
    final = float(returns[-2:].mean()) if final is None else final
    floor = min(returns[: top + 1].min(), *run.column("train_return")[:1])
    noise, rise = float(np.median(np.abs(np.diff(returns)))), returns[top] - floor
    target = run.summary.get("target_return")
    stands_out = rise > 6 * noise or (target is not None and returns[top] >= target > floor)
    if not stands_out or returns[top] - final <= max(rise / 2, 1e-9):
        return None
    step = run.metrics["steps"][~np.isnan(run.metrics["eval_return"])][top]
    return Found(
        f"The greedy return reached {returns[top]:.4g} at step {step:,.0f}, and ended at "
        f"{final:.4g}.",
        f"The peak is kept: evaluate or export with --checkpoint best. To hold it, lower lr "
        f"({run.config.lr:g}) or let it fall with lr_end.",
    )


def stale_actors(run: Records) -> Found | None:
    dropped, updates = run.last("dropped_gradients"), run.last("updates")
    if dropped > 0.1 * (dropped + updates):
        fewer = "sessions or cheaper updates" if run.config.sessions else "workers"
        return Found(
            f"{dropped:,.0f} of {dropped + updates:,.0f} gradients were dropped as too old. They "
            f"came {run.lately('staleness') or 0:.0f} updates late.",
            f"Raise max_staleness ({run.config.staleness_limit}), or use fewer {fewer}.",
        )
    lag = run.lately("policy_lag") or 0
    if run.algorithm == "a3c" or lag <= (100 if run.has("gae_lambda") else 500):
        return None
    if run.has("gae_lambda") and run.config.synchronous:
        return None
    return Found(
        f"The actors' weights were {lag:,.0f} updates old when their steps arrived.",
        "Set synchronous." if run.has("gae_lambda") else "Lower actors, num_envs or actor_steps.",
    )


def missed_deadlines(run: Records) -> Found | None:
    missed, decisions = run.last("missed_deadlines"), run.last("decisions")
    if missed <= 0.05 * decisions:
        return None
    config = run.config
    is_injected = config.decision_delay_seconds or config.decision_jitter_seconds
    return Found(
        f"{missed:,.0f} of {decisions:,.0f} decisions were late, and took the default action. "
        f"Half took more than {run.lately('latency_p50_ms') or 0:.3g} ms.",
        "Raise deadline_seconds, or "
        + (
            "lower the injected delay." if is_injected else "use fewer sessions or a smaller Model."
        ),
    )


def learner_behind(run: Records) -> Found | None:
    lost = run.last("dropped_steps") + run.last("skipped_steps")
    skipped = run.last("skipped_updates")
    if lost <= 0.2 * run.last("decisions") and skipped <= 0.25 * run.last("updates"):
        return None
    return Found(
        f"Steps came faster than they could be learned: {lost:,.0f} steps and {skipped:,.0f} "
        "updates were left out.",
        "Use fewer sessions or cheaper updates. If the system can wait, use the virtual clock.",
    )


# The likelier root causes come first.
IN_TROUBLE: list[Check] = [
    no_reward, no_true_end, too_few_updates, badly_scaled_observations, badly_scaled_rewards,
    too_few_target_syncs, exploration_never_fell, exploration_ended_early, collapsed_entropy,
]  # fmt: skip
UNLESS_SOLVED: list[Check] = [values_too_large, peaked_and_fell]
ALWAYS: list[Check] = [missed_deadlines, stale_actors, learner_behind]


def findings_of(run: Records) -> list[Finding]:
    checks = IN_TROUBLE * run.is_in_trouble + UNLESS_SOLVED * (not run.is_solved) + ALWAYS
    return [Finding(check.__name__, *found) for check in checks if (found := check(run))]
