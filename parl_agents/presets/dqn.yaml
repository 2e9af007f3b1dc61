# Settings that differ from the defaults. A key under `environments` lists patterns of ids.
environments:
  CartPole-v*:
    num_envs: 10
    normalize_observations: true
    hidden: [64, 64]
    gamma: 0.98
    n_step: 5
    td_loss: squared
    lr: 2e-3
    batch_size: 128
    train_every_steps: 100
    updates_per_train: 16
    target_sync_steps: 400
    epsilon_decay_steps: 5000
    eval_every_steps: 1000
  Acrobot-v1:
    <<: &small_task
      num_envs: 10
      td_loss: squared
      batch_size: 128
      train_every_steps: 40
      updates_per_train: 10
      target_sync_steps: 400
      lr_end: 5e-5
    normalize_observations: true
    gamma: 0.98
    n_step: 1
    lr: 2e-3
    lr_end: 1e-5
    lr_decay_steps: 200000
    updates_per_train: 20
    target_sync_steps: 100
    epsilon_end: 0.1
    epsilon_hold_steps: 8
    buffer_size: 200000
  MountainCar-v0:
    <<: *small_task
    steps: 240000
    normalize_observations: true
    n_step: 2
    lr: 2e-3
    lr_decay_steps: 120000
    target_sync_steps: 200
    epsilon_decay_steps: 30000
    epsilon_hold_steps: 10
  LunarLander-v3:
    <<: *small_task
    steps: 400000
    lr_decay_steps: 200000
    epsilon_end: 0.1
    buffer_size: 50000
    eval_every_steps: 10000
  trading:
    sessions: 24
    clock: virtual
    tick_seconds: 5
    deadline_seconds: 2.5
    default_action: 0
    steps: 100000
    gamma: 1
    hidden: [64, 64]
    batch_size: 128
    updates_per_train: 1
    lr_end: 1e-4
    eval_every_steps: 20000
    check_episodes: 100
  MinAtar/*:
    steps: 1000000
    num_envs: 10
    hidden: [128]
    lr: 5e-4
    lr_end: 5e-5
    lr_decay_steps: 1000000
    learning_starts: 5000
    train_every_steps: 80
    updates_per_train: 10
    target_sync_steps: 2000
    epsilon_end: 0.01
    epsilon_decay_steps: 100000
    eval_every_steps: 50000
    log_every_steps: 10000
    checkpoint_every_steps: 250000
  ALE/* *NoFrameskip-v*:
    steps: 10000000
    frame_stack: 4
    clip_rewards: true
    hidden: [512]
    lr: 1e-4
    adam_eps: 1.5e-4
    batch_size: 32
    buffer_size: 100000
    learning_starts: 20000
    train_every_steps: 4
    updates_per_train: 1
    target_sync_steps: 4000
    epsilon_end: 0.01
    epsilon_decay_steps: 250000
    eval_every_steps: 250000
    eval_episodes: 10
    eval_max_steps: 27000
    log_every_steps: 10000
    checkpoint_every_steps: 250000
    checkpoint_every_seconds: 1800

named:
  rainbow:
    double: true
    dueling: true
    prioritized: true
    n_step: 3
    noisy: true
    quantiles: 16
    td_loss: huber
