"""QMIX in a hand-written loop, in PARL's three layers."""

import parl_agents as pa
from parl_agents.algorithms import QMIX
from parl_agents.models import AgentNetwork, QMixer

teams = pa.make_teams("battle/3m", count=16, seed=0)
spaces = teams.spaces
model = AgentNetwork(spaces.obs_size + spaces.n_actions + spaces.n_agents, spaces.n_actions)
mixer = QMixer(spaces.n_agents, spaces.state_size)
agent = pa.TeamAgent(QMIX(model, mixer, td_lambda=0.6, target_sync_updates=50), spaces, seed=0)
replay = pa.EpisodeBuffer(spaces, capacity=2000, seed=0)

for turn in range(1, 1001):
    for episode in pa.rollout(agent, teams, seeds=range(16 * turn, 16 * turn + 16)):
        replay.add(episode.slots)
    if len(replay) >= 32:
        agent.learn_from(replay, batch_size=32, updates=4)
    if turn % 20 == 0:
        win_rate = pa.evaluate(agent, "battle/3m", episodes=64, seed=turn).win_rate
        print(f"step {agent.steps}: {win_rate:.0%} won")
        if win_rate >= 0.9:
            break
