"""PyMARL's command line, settings, reports and weights, translated onto ours."""

from parl_agents.pymarl.command import main as main
