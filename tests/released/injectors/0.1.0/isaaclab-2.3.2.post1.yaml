actions:
  effort:
    class_type: truelag.injectors.isaaclab:build_action
    asset_name: robot
    debug_vis: false
    clip: null
    action:
      class_type: isaaclab.envs.mdp.actions.joint_actions:JointEffortAction
      asset_name: robot
      debug_vis: false
      clip: null
      joint_names:
      - .*
      scale: 2.0
      offset: 0.0
      preserve_order: false
    replay:
      profile: lab.json
      channel: action
observations:
  probe:
    concatenate_terms: false
    concatenate_dim: -1
    enable_corruption: false
    history_length: null
    flatten_history_dim: true
    counter:
      func: __main__:steps_so_far
      params: {}
      modifiers:
      - func: truelag.injectors.isaaclab:DelayModifier
        params: {}
        replay:
          profile: lab.json
          channel: observation
          scale: !!python/tuple
          - 1.0
          - 1.0
      noise: null
      clip: null
      scale: null
      history_length: 0
      flatten_history_dim: true
    observation:
      func: truelag.injectors.managers:age
      params:
        channel: observation
      modifiers: null
      noise: null
      clip: null
      scale: null
      history_length: 0
      flatten_history_dim: true
    action:
      func: truelag.injectors.managers:age
      params:
        channel: action
      modifiers: null
      noise: null
      clip: null
      scale: null
      history_length: 0
      flatten_history_dim: true
ramp:
  func: truelag.injectors.managers:ramp
  params:
    steps: 100
