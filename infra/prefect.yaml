# The deployments that `rescind serve` registers, for those who prefer `prefect deploy`. See docs/containers.md.
name: rescind

# The worker has Rescind installed, so there is no code to fetch.
pull: []

deployments:
  - name: rescind
    entrypoint: rescind.flows.serve.scheduled_erase_flow
    parameters:
      workspace: "{{ $RESCIND_WORKSPACE }}"
    work_pool:
      name: "{{ $RESCIND_WORK_POOL }}"
    # `rescind status` reads the schedule from params.yaml, so keep the two alike.
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: rescind
    entrypoint: rescind.flows.compare.triggered_compare_flow
    parameters:
      workspace: "{{ $RESCIND_WORKSPACE }}"
    work_pool:
      name: "{{ $RESCIND_WORK_POOL }}"
    triggers:
      - expect: [rescind.comparison.due]
