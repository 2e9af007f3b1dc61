# What --config and --env-config name, with PyMARL's values. The defaults beneath them are in keys.py.
config:
  iql: &iql
    name: iql
    learner: q_learner
    mixer: null
    agent_output_type: q
    action_selector: epsilon_greedy
    epsilon_start: 1.0
    epsilon_finish: 0.05
    epsilon_anneal_time: 50000
    buffer_size: 5000
    target_update_interval: 200
    double_q: true
  vdn: {<<: *iql, name: vdn, mixer: vdn}
  qmix: {<<: *iql, name: qmix, mixer: qmix, mixing_embed_dim: 32, hypernet_layers: 2, hypernet_embed: 64}
  qtran:
    <<: *iql
    name: qtran
    learner: qtran_learner
    mixer: qtran_base
    mixing_embed_dim: 64
    qtran_arch: qtran_paper
    network_size: small
    opt_loss: 1
    nopt_min_loss: 0.1
  coma:
    name: coma
    learner: coma_learner
    agent_output_type: pi_logits
    action_selector: multinomial
    mask_before_softmax: false
    epsilon_start: 0.5
    epsilon_finish: 0.01
    epsilon_anneal_time: 100000
    runner: parallel
    batch_size_run: 8
    batch_size: 8
    buffer_size: 8
    target_update_interval: 200
    td_lambda: 0.8
    env_args: {state_last_action: false}
    critic_q_fn: coma
    critic_baseline_fn: coma
    critic_train_mode: seq
    critic_train_reps: 1
    q_nstep: 0
  # PyMARL has neither. The keys are EPyMARL's, and the values are ours.
  mappo: &mappo
    name: mappo
    learner: ppo_learner
    critic_type: cv_critic
    agent_output_type: pi_logits
    action_selector: soft_policies
    runner: parallel
    batch_size_run: 32
    minibatch_size: 512
    epochs: 5
    eps_clip: 0.2
    gae_lambda: 0.95
    entropy_coef: 0.01
    standardise_rewards: true
    common_reward: true
    optimizer: adam
    lr: 0.001
    grad_norm_clip: 0.5
    use_rnn: false
    obs_last_action: false
  ippo: {<<: *mappo, name: ippo, critic_type: ac_critic}
  iql_beta: &beta {<<: *iql, name: iql_smac_parallel, runner: parallel, batch_size_run: 8}
  vdn_beta: {<<: *beta, name: vdn_smac_parallel, mixer: vdn}
  qmix_beta: {<<: *beta, name: qmix_smac_parallel, mixer: qmix, mixing_embed_dim: 32}

env-config:
  sc2: &sc2
    env: sc2
    t_max: 2050000
    test_nepisode: 32
    test_interval: 10000
    log_interval: 10000
    runner_log_interval: 10000
    learner_log_interval: 10000
    env_args: {
      map_name: 3m, difficulty: "7", game_version: null, seed: null,
      step_mul: 8, move_amount: 2, continuing_episode: false,
      obs_all_health: true, obs_own_health: true, obs_last_action: false, obs_pathing_grid: false,
      obs_terrain_height: false, obs_timestep_number: false, obs_instead_of_state: false,
      state_last_action: true, state_timestep_number: false,
      reward_death_value: 10, reward_win: 200, reward_defeat: 0, reward_sparse: false,
      reward_only_positive: true, reward_negative_scale: 0.5, reward_scale: true, reward_scale_rate: 20,
      replay_dir: "", replay_prefix: "", heuristic_ai: false, heuristic_rest: false, debug: false,
    }
  sc2_beta:
    <<: *sc2
    t_max: 10050000
    test_nepisode: 24
    test_interval: 20000
    log_interval: 20000
    runner_log_interval: 20000
    learner_log_interval: 20000
  battle: {<<: *sc2, env: battle}
  gymma:
    <<: *sc2
    env: gymma
    test_nepisode: 100
    test_interval: 50000
    log_interval: 50000
    env_args: {key: null, time_limit: 100, pretrained_wrapper: null}
