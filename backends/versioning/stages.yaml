# `dvc repro` runs the stages whose params or data changed. `rescind train` and `rescind erase` keep dvc.lock current.
# Outputs persist, so that no run cache stands in for a run and an erasure is never undone by ingesting again.
# The PATH finds `rescind` even when its environment is not activated.
stages:
  ingest:
    cmd: env PATH=".rescind/bin:$PATH:.venv/bin" rescind stage ingest
    params:
      - seed
      - task
      - data
      - federation.clients
      - federation.partition
      - federation.dirichlet_alpha
    outs:
      - data/shards:
          persist: true
  validate:
    cmd: env PATH=".rescind/bin:$PATH:.venv/bin" rescind stage validate
    deps:
      - data/shards
    metrics:
      - metrics/validation.json:
          cache: false
          persist: true
  train:
    cmd: env PATH=".rescind/bin:$PATH:.venv/bin" rescind stage train
    deps:
      - data/shards
      - metrics/validation.json
    params:
      - seed
      - task
      - model
      - federation
      - certification
    metrics:
      - metrics/model.json:
          cache: false
          persist: true
plots:
  - metrics/training.json:
      x: round
      y: loss
      title: Loss on test records
