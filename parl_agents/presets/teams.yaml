# Settings that differ from the defaults. A key under `environments` lists patterns of names, and
# the first that fits counts. Under it, `only` holds settings for the algorithms that it lists.
environments:
  game/*:
    steps: 20000
    num_envs: 8
    recurrent: false
    eval_every_steps: 2000
    log_every_steps: 1000
    eval_episodes: 8
    only:
      iql vdn qmix qtran:
        epsilon_end: 1
        td_lambda: 0
        buffer_size: 500
        target_sync_episodes: 100
        updates_per_episode: 0.125
        lr: 3e-3
  battle/* sc2/*:
    target_win_rate: 0.9
