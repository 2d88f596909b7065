# A connector with which Fides files a ticket in Rescind and polls it.
# UNTRIED: it has never been loaded into Fides. The tests only make its calls against Rescind.
saas_config:
  fides_key: <instance_fides_key>
  name: Rescind
  type: rescind
  description: Erase a person from the models that Rescind keeps.
  version: 0.1.0

  connector_params:
    - name: domain
      description: The host of the TLS proxy in front of `rescind serve`.
    - name: token
      description: Made with `rescind token add fides --role officer`.
      sensitive: true

  client_config:
    protocol: https
    host: <domain>
    authentication:
      strategy: bearer
      configuration:
        token: <token>

  test_request:
    method: GET
    path: /api/v1/me

  endpoints:
    - name: tickets
      requests:
        delete:
          method: POST
          path: /api/v1/tickets
          # Without `received`, the deadline runs from the day of this call.
          body: |
            {"reference": "<privacy_request_id>", "subjects": ["<email>"]}
          param_values:
            - name: email
              identity: email
          correlation_id_path: id
          async_config:
            strategy: polling
            configuration:
              status_request:
                method: GET
                path: /api/v1/tickets/<correlation_id>
                status_path: state
                status_completed_value: completed
