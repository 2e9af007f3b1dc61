# Settings that differ from the defaults. A key under `environments` lists patterns of names, and
# the first that fits counts. Under it, `only` holds settings for the algorithms that it lists.
environments:
  CartPole-v*:
    eval_every_steps: 2000
  Pendulum-v1:
    gamma: 0.95
    initial_std: 0.6
    eval_every_steps: 20000
    only:
      ppo:
        steps: 160000
        rollout_steps: 256
        lr: 1.5e-3
        lr_end: 1e-5
        lr_decay_steps: 160000
  LunarLander*-v3:
    target_return: 240
    gamma: 0.995
    gae_lambda: 0.97
    entropy_weight: 0.005
    eval_every_steps: 20000
    only:
      ppo:
        num_envs: 16
        rollout_steps: 256
        epochs: 6
        lr_end: 5e-5
        lr_decay_steps: 500000
  trading:
    sessions: 24
    clock: virtual
    tick_seconds: 5
    deadline_seconds: 2.5
    default_action: 0
    steps: 120000
    gamma: 1
    rollout_steps: 48
    activation: relu
    gae_lambda: 0.5
    entropy_weight: 0.03
    entropy_weight_end: 0.005
    eval_every_steps: 20000
    check_episodes: 100
    only:
      a3c:
        lr: 4e-4
      ppo:
        epochs: 4
