"""The data-parallel learner. Child processes, the ranks, share the optimiser's step; all else
stays with the agent in the run's own process.
"""

import parl_agents.paddle_setup  # noqa: F401
