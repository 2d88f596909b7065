# The two deployments of `rescind serve`, for those who prefer `prefect deploy`. See docs/deployment/containers.md.
name: rescind

# The worker has Rescind installed, so there is no code to fetch.
pull: []

deployments:
  # A second workspace on the same server needs another name.
  - &deployment
    name: rescind
    entrypoint: rescind.flows.serve.scheduled_erase_flow
    parameters:
      workspace: "{{ $RESCIND_WORKSPACE }}"
    work_pool:
      name: "{{ $RESCIND_WORK_POOL }}"
      job_variables:
        # A run's process starts Prefect before it imports Rescind, which would set these.
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_SERVER_ANALYTICS_ENABLED: "false"
    # `rescind status` reads the schedule from params.yaml, so keep the two alike.
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - <<: *deployment
    entrypoint: rescind.flows.serve.scheduled_compare_flow
    schedules: []
    # Another workspace's event starts it too, and it then finds nothing due.
    triggers:
      - expect: [rescind.comparison.due]
