"""`train`: checks everything that it can, assembles the loop, and closes the run."""

import contextlib
from pathlib import Path
from typing import Any

from parl_agents.console import in_notebook, say
from parl_agents.diagnosis import diagnose
from parl_agents.errors import (
    HaltError,
    NonFiniteError,
    RankError,
    StoppedError,
    UserError,
    WriteError,
)
from parl_agents.evaluation import Evaluation
from parl_agents.families import family_of
from parl_agents.parts import Parts, own_parts
from parl_agents.runs.curve import Curve
from parl_agents.runs.metrics import require_visualdl
from parl_agents.seeding import seed_globals
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.schema import RunConfig
from parl_agents.training.judge import Judge
from parl_agents.training.loop import Listener, Loop
from parl_agents.training.plan import Plan, make_plan
from parl_agents.training.run import Run
from parl_agents.user_code import short_name


def train(
    algorithm: Any = None,
    env: Any = None,
    *,
    model: Any = None,
    mixer: Any = None,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    config: str | Path | None = None,
    preset: str | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and write its run folder. docs/settings.md lists the settings.

    `algorithm` is a built-in one, such as "dqn", "ppo" or "qmix", or your subclass
    of one. `env` is a name, a class, a factory or an object, and `model` and `mixer` are your own
    Models. `config` is a YAML file of settings, which keywords override.

    An interrupt saves the run and then raises KeyboardInterrupt. In a notebook, where that would
    lose the agent, the run is returned instead, with `interrupted` in its summary.
    """
    with contextlib.ExitStack() as cleanup:
        parts = Parts(algorithm, env, model, mixer)
        plan = make_plan(parts, out, resume, config, preset, settings, cleanup)
        return carry_out(plan, cleanup, Listener(), returns_on_interrupt=in_notebook())


def carry_out(
    plan: Plan,
    cleanup: contextlib.ExitStack,
    listener: Listener,
    returns_on_interrupt: bool = False,
) -> Run:
    if plan.config.visualdl:
        require_visualdl()
    curve = cleanup.enter_context(contextlib.closing(Curve()))
    family = family_of(plan.config.FAMILY)
    seed_globals(plan.config.seed)
    source, learner, examiner, device = family.assemble(plan, cleanup)
    config, judge = plan.config, Judge(examiner, plan.config)
    if config.stop_on_last_episodes and judge.target is None:
        raise UserError("stop_on_last_episodes needs a return to reach. Set target_return.")
    if not config.quiet:
        say(f"{config.algorithm} on {config.env}, seed {config.seed}. Device: {device}.")
    source.connect(plan.checkpoint["source"] if plan.resumes and plan.checkpoint else None)
    folder = plan.claim_folder(cleanup)
    loop = Loop(config, source, learner, judge, folder, listener)
    plan.restore(loop)
    try:
        folder.write_config(config)
        with loop.stop.listening():
            summary = _finish(loop, plan, listener)
        folder.write_summary(summary)
    except NonFiniteError as error:
        raise NonFiniteError(
            f"{error}\nThe last good checkpoint is kept in {folder.path}."
        ) from None
    except RankError as error:
        raise RankError(
            f"{error}\nThe last good checkpoint is kept. To go on:\n  {plan.resume_command()}"
        ) from None
    except (WriteError, HaltError) as error:
        raise type(error)(f"{error}\nThen go on with:\n  {plan.resume_command()}") from None
    if trouble := curve.draw(
        folder.curve_path, loop.metrics.rows(), config.env, summary["target_return"]
    ):
        say(f"Could not draw {folder.curve_path}: {trouble}")
    if loop.stop():
        returns = returns_on_interrupt and loop.stop.is_interrupt
        go_on = _resume_call(config, folder.path) if returns else plan.resume_command()
        say(f"Stopped and saved at step {learner.steps:,}. To go on:\n  {go_on}")
        if not returns:
            raise loop.stop.as_exception()
        summary["interrupted"] = True
    elif not (config.quiet or summary["solved"]):
        diagnosis = diagnose(folder.path)
        if diagnosis.findings or summary["solved"] is False:
            say(diagnosis.in_short())
    family.hand_over(learner.agent)
    return Run(learner.agent, config, folder.path, summary)


def _resume_call(config: RunConfig, folder: Path) -> str:
    own = {
        name: short_name(part) if part.startswith("<") else repr(part)
        for name, part in own_parts(config).items()
    }
    arguments = [own.pop("algorithm", repr(base_of(config))), f"resume={str(folder)!r}"]
    arguments += [f"{name}={part}" for name, part in own.items()]
    arguments += [f"cluster={config.cluster!r}"] if config.cluster else []
    return f"pa.train({', '.join(arguments)})"


def _finish(loop: Loop, plan: Plan, listener: Listener) -> dict[str, Any]:
    loop.run()
    learner, judge, agent, played = loop.learner, loop.judge, loop.learner.agent, []
    if not agent.alg.updates and not loop.stop():
        say(f"The run made no update: {learner.why_idle()}.")
    if plan.config.eval_episodes and not loop.stop():
        with contextlib.suppress(StoppedError):
            played = judge.verdict(loop.stop.raise_if_made)
            listener.checked(played)
    loop.source.finish()
    if plan.checkpoint and plan.checkpoint["backend"] not in (None, agent.backend):
        say(f"The run went on {agent.backend}, unlike before, so not bit for bit.")
    verdict = Evaluation.of(played) if played else None
    summary = {
        "steps": learner.steps,
        "updates": agent.alg.updates,
        "episodes": learner.episodes,
        "seconds": round(loop.seconds, 2),
        "eval_return": verdict and verdict.mean_return,
        "target_return": None if judge.by_wins else judge.target,
        "solved": judge.reaches(played) if played and judge.target is not None else None,
        "backend": agent.backend,
        **({"actor_restarts": loop.source.restarts} if plan.config.actors else {}),
    }
    summary |= loop.source.summary() | learner.dropped
    if verdict and verdict.win_rate is not None:
        summary["win_rate"] = verdict.win_rate
    return summary
