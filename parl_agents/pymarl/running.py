"""Trains, or tests a saved model, as a PyMARL config asks."""

import contextlib
import dataclasses
import logging
from typing import Any

import msgspec

from parl_agents.acting.team_source import open_teams
from parl_agents.evaluation import Evaluation, evaluation_seeds
from parl_agents.families import teams as family
from parl_agents.pymarl.checkpoints import Saved, read_saved
from parl_agents.pymarl.config import Config
from parl_agents.pymarl.console import Transcript, new_logger
from parl_agents.pymarl.keys import Keys
from parl_agents.pymarl.record import Record
from parl_agents.pymarl.reporter import Reporter
from parl_agents.pymarl.stats import Stats, of_episodes
from parl_agents.pymarl.translation import naming_keys, plan_for
from parl_agents.pymarl.words import Words
from parl_agents.runs.folder import RunFolder
from parl_agents.settings.policy_schema import AnyTeamConfig
from parl_agents.teams.base import TeamSpaces
from parl_agents.training.loop import Loop
from parl_agents.training.plan import Plan
from parl_agents.training.run import Run
from parl_agents.training.start import carry_out


@dataclasses.dataclass(kw_only=True)
class _SacredPlan(Plan):
    """A new run in Sacred's folder, which may go on from a saved step of another."""

    record: Record
    saved: Saved | None

    def claim_folder(self, cleanup: contextlib.ExitStack) -> RunFolder:
        self.folder = RunFolder(self.record.claim())
        folder = super().claim_folder(cleanup)
        cleanup.enter_context(self.record.running())
        return folder

    def start(self) -> dict[str, Any] | None:
        return self.saved.state if self.saved else None

    def restore(self, loop: Loop) -> None:
        if self.saved:
            assert self.folder
            self.saved.restore(loop)
            self.saved.state.clear()  # Or its episodes would outlive their time in the buffer.
            self.folder.write_checkpoint(loop.learner.steps, loop.state_dict())


def run(config: Config, words: Words) -> Run | Evaluation:
    keys, transcript = config.keys, Transcript()
    with transcript.capturing(), naming_keys(), contextlib.ExitStack() as cleanup:
        log, record = new_logger(words.loglevel), Record(config, words, transcript)
        plan = plan_for(config, cleanup)
        saved = read_saved(keys, plan.config, log) if keys.checkpoint_path else None
        if saved:
            plan.config = msgspec.structs.replace(plan.config, **saved.settings)
        if saved and keys.only_tests:
            return _test(keys, plan, saved, record, log, cleanup)
        if "save_model_interval" in config.changed and not keys.save_model:
            log.warning("save_model_interval does nothing without save_model=True.")
        plan = _SacredPlan(**vars(plan), record=record, saved=saved)
        result = carry_out(plan, cleanup, Reporter(keys, record, log, cleanup))
        log.info("Finished Training")
        return result


def _test(
    keys: Keys,
    plan: Plan,
    saved: Saved,
    record: Record,
    log: logging.Logger,
    cleanup: contextlib.ExitStack,
) -> Evaluation:
    config, env = plan.config, plan.parts.env
    assert isinstance(config, AnyTeamConfig)
    copies = min(keys.batch_size_run, keys.test_nepisode)
    seeds = evaluation_seeds(keys.test_nepisode, keys.seed)
    teams = open_teams(config, env, config.env_kwargs, copies, cleanup, seeds[0])
    if "spaces" in saved.state:
        family.require_same_spaces(msgspec.convert(saved.state["spaces"], TeamSpaces), teams.spaces)
    if keys.save_replay:
        teams.start_recording()
    agent = family.build(config, msgspec.to_builtins(teams.spaces), plan.parts)
    agent.start_from(saved.state["agent"])
    record.claim()
    cleanup.enter_context(record.running())
    stats = Stats(record, keys.use_tensorboard, cleanup)
    played = family.Examiner(agent, teams).play(seeds, lambda: None)
    stats.add(of_episodes(played, "test_"), saved.t_env)
    log.info(stats.summary(saved.t_env, len(played)))
    for path in teams.save_replay(record.results / "replays") if keys.save_replay else ():
        log.info("Saved the replay to %s", path)
    log.info("The result is in %s", record.path)
    return Evaluation.of(played)
