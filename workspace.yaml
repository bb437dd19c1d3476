# `dagster dev` loads the example project, or the one that REPLAY_PROJECT names.
load_from:
  - python_module:
      module_name: replay_pipeline.definitions
      location_name: replay
