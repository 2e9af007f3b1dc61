# Settings that differ from the defaults. A key under `environments` lists patterns of names, and
# the first that fits counts. Under it, `only` holds settings for the algorithms that it lists.
environments:
  trading:
    sessions: 24
    clock: virtual
    tick_seconds: 5
    deadline_seconds: 2.5
    default_action: 0
    steps: 120000
    gamma: 1
    rollout_steps: 24
    eval_every_steps: 20000
