action:
  entity_name: robot
  clip: null
  action:
    entity_name: robot
    clip: null
    transmission_type: !!python/object/apply:mjlab.actuator.actuator.TransmissionType
    - joint
    actuator_names: !!python/tuple
    - .*
    scale: 0.25
    offset: 0.0
    preserve_order: false
    use_default_offset: true
  replay:
    profile: lab.json
    channel: action
observation:
  func: !!python/name:truelag.injectors.mjlab.DelayedObservation ''
  params:
    replay:
      profile: lab.json
      channel: observation
      scale: !!python/tuple
      - 1.0
      - 1.0
      func: !!python/name:mjlab.envs.mdp.observations.joint_vel_rel ''
  noise: null
  clip: null
  scale: null
  delay_min_lag: 0
  delay_max_lag: 0
  delay_per_env: true
  delay_hold_prob: 0.0
  delay_update_period: 0
  delay_per_env_phase: true
  history_length: 0
  flatten_history_dim: true
age:
  func: !!python/name:truelag.injectors.managers.age ''
  params:
    channel: action
  noise: null
  clip: null
  scale: null
  delay_min_lag: 0
  delay_max_lag: 0
  delay_per_env: true
  delay_hold_prob: 0.0
  delay_update_period: 0
  delay_per_env_phase: true
  history_length: 0
  flatten_history_dim: true
ramp:
  func: !!python/name:truelag.injectors.managers.ramp ''
  params:
    steps: 100
