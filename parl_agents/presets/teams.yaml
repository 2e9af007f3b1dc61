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
    gamma: 0.97
    obs_last_action: false
    only:
      iql vdn qmix qtran:
        lr: 1.5e-3
        lr_end: 3e-4
        lr_decay_steps: 400000
        updates_per_episode: 0.5
        target_sync_episodes: 64
      coma:
        recurrent: false
        hidden: [128, 64]
        num_envs: 32
        lr: 2e-3
        epsilon_start: 0.2
        epsilon_end: 0.05
        target_sync_updates: 100
  Foraging-*:
    <<: &fully_seen
      recurrent: false
      hidden: [128, 128]
      normalize_observations: true
      obs_last_action: false
      eval_every_steps: 50000
      log_every_steps: 10000
    steps: 2000000
    target_return: 0.9
    obs_agent_id: false
    gamma: 0.95
    only:
      iql vdn qmix qtran coma:
        reward_scale: 2
      iql vdn qmix qtran:
        epsilon_end: 0.1
        epsilon_decay_steps: 300000
        buffer_size: 20000
        best_share: 0.3
        updates_per_episode: 0.5
      qmix:
        mixing_size: 16
        hypernet_hidden: [32]
  pz-mpe-*:
    <<: *fully_seen
    steps: 200000
    gamma: 0.9
    only:
      iql vdn qmix qtran coma:
        reward_scale: 0.3
