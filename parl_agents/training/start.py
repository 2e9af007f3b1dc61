"""`train`: checks everything that it can, assembles the loop, and closes the run."""

import contextlib
import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.console import say
from parl_agents.devices import choose_device
from parl_agents.envs import EnvGroup
from parl_agents.errors import NonFiniteError, UserError, WriteError
from parl_agents.evaluation import require_same_spaces
from parl_agents.loading import read_policy, stored_spaces
from parl_agents.parts import Parts, own_parts
from parl_agents.runs.curve import Curve
from parl_agents.runs.folder import RunFolder
from parl_agents.seeding import seed_globals
from parl_agents.settings.schema import DQNConfig
from parl_agents.training.judge import Judge
from parl_agents.training.loop import Loop
from parl_agents.training.plan import Plan, make_plan
from parl_agents.training.signals import StoppedError
from parl_agents.training.source import LocalSource

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent
    from parl_agents.training.dqn_learner import DQNLearner


@dataclasses.dataclass(frozen=True)
class Run:
    agent: "DQNAgent" = dataclasses.field(repr=False)
    config: DQNConfig = dataclasses.field(repr=False)
    path: Path
    summary: dict[str, Any]


def train(
    algorithm: Any = None,
    env: Any = None,
    *,
    model: Any = None,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    config: str | Path | None = None,
    preset: str | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and write its run folder. docs/settings.md lists the settings.

    `algorithm` is "dqn" or your subclass of DQN. `env` is an id, a class, a factory or an object,
    and `model` your own Model. `config` is a YAML file of settings, which keywords override.
    """
    with contextlib.ExitStack() as cleanup:
        plan = make_plan(algorithm, env, model, out, resume, config, preset, settings, cleanup)
        curve = cleanup.enter_context(contextlib.closing(Curve()))
        source, learner = _assemble(plan, cleanup)
        judge = cleanup.enter_context(contextlib.closing(Judge(learner.agent, source, plan.config)))
        if plan.config.stop_on_last_episodes and judge.target is None:
            raise UserError("stop_on_last_episodes needs a return to reach. Set target_return.")
        folder = plan.claim_folder(cleanup)
        loop = Loop(plan.config, source, learner, judge, folder)
        if plan.checkpoint:
            loop.load_state_dict(plan.checkpoint)
        try:
            folder.write_config(plan.config)
            with loop.stop.listening():
                summary = _finish(loop, learner, judge, plan)
            folder.write_summary(summary)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{error}\nThe last good checkpoint is kept in {folder.path}."
            ) from None
        except WriteError as error:
            raise WriteError(f"{error}\nThen go on with:\n  {plan.resume_command()}") from None
        if trouble := curve.draw(
            folder.curve_path, loop.metrics.rows, plan.config.env, judge.target
        ):
            say(f"Could not draw {folder.curve_path}: {trouble}")
    if loop.stop():
        say(f"Stopped and saved at step {learner.steps:,}. To go on:\n  {plan.resume_command()}")
        raise loop.stop.as_exception()

    from parl_agents.agents.build import hand_over

    hand_over(learner.agent, plan.config)
    return Run(learner.agent, plan.config, folder.path, summary)


def _assemble(plan: Plan, cleanup: contextlib.ExitStack) -> tuple[LocalSource, "DQNLearner"]:
    seed_globals(plan.config.seed)
    envs = EnvGroup(plan.parts.env_maker(plan.config), plan.config.num_envs)
    cleanup.callback(envs.close)
    envs.check()
    start = plan.checkpoint
    if plan.config.init and not start:
        start = read_policy(RunFolder(plan.config.init))
    if start:
        require_same_spaces(stored_spaces(start), envs.spaces)

    # Only now is Paddle loaded, so that mistakes above are answered at once.
    from parl_agents.agents.build import build_agent, probe_model
    from parl_agents.agents.fit import fit_to_algorithm, fit_to_classes
    from parl_agents.training.dqn_learner import DQNLearner

    config = fit_to_classes(plan.config, plan.parts, plan.chosen)
    agent = build_agent(config, envs.spaces, plan.parts)
    config = plan.config = agent.config = fit_to_algorithm(config, agent.alg, plan.chosen)
    device, reason = choose_device(config.device, probe_model(agent, config))
    if "algorithm" in own_parts(config):
        _rehearse(config, envs, plan.parts)
    if device != "cpu":
        agent = build_agent(config, envs.spaces, plan.parts, device)
    if start and not plan.checkpoint:
        agent.start_from(start["agent"])
    source, learner = LocalSource(envs, agent, config.seed), DQNLearner(agent, config)
    if not plan.checkpoint:
        learner.replay.allocate(*source.example_slot())
    if not config.quiet:
        say(f"{config.algorithm} on {config.env}, seed {config.seed}. Device: {device} ({reason}).")
    return source, learner


def _rehearse(config: DQNConfig, envs: EnvGroup, parts: Parts) -> None:
    """One update of a throw-away agent, so that a fault in the user's loss shows at once."""
    from parl_agents.agents.build import build_agent
    from parl_agents.training.dqn_learner import DQNLearner

    room = config.num_envs * (config.frame_stack + config.burn_in + 8)
    config = msgspec.structs.replace(config, compile=False, buffer_size=room)
    agent = build_agent(
        config, envs.spaces, dataclasses.replace(parts, model=copy.deepcopy(parts.model))
    )
    source, replay = LocalSource(envs, agent, config.seed), DQNLearner(agent, config).replay
    source.start()
    replay.add(source.collect(2 * config.num_envs, lambda: False))
    agent.update_from(replay, config.batch_size, updates=1)


def _finish(loop: Loop, learner: "DQNLearner", judge: Judge, plan: Plan) -> dict[str, Any]:
    loop.run()
    agent, verdict = learner.agent, None
    if not agent.alg.updates and not loop.stop():
        say(f"The run made no update: learning_starts is {plan.config.learning_starts:,}.")
    if plan.config.eval_episodes:
        with contextlib.suppress(StoppedError):
            verdict = judge.verdict(loop.stop.raise_if_made).mean_return
    if plan.checkpoint and plan.checkpoint["backend"] not in (None, agent.backend):
        say(f"The run went on {agent.backend}, unlike before, so not bit for bit.")
    return {
        "steps": learner.steps,
        "updates": agent.alg.updates,
        "episodes": learner.episodes,
        "seconds": round(loop.seconds, 2),
        "eval_return": verdict,
        "target_return": judge.target,
        "solved": None if verdict is None or judge.target is None else verdict >= judge.target,
        "backend": agent.backend,
    }
