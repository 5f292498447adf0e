# serve run jobs/serve.yaml
# Answers POST requests with JSON rows. It has no authentication, so it listens on loopback only.
http_options:
  host: 127.0.0.1
  port: 8000
controller_options:  # see docs/serving.md
  runtime_env:
    env_vars:
      RAY_SERVE_ENABLE_HA_PROXY: "1"  # Serve's Python proxy costs far more than a prediction
      RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"  # tabray predicts on threads of its own
      RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
      RAY_SERVE_HAPROXY_LOG_TARGET: /dev/null  # or a syslog address, for a line about each request
      RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S: "2"  # or Ctrl-C would take half a minute
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "30"  # or it may fail to start on a busy machine
applications:
  - name: tabray
    route_prefix: /
    import_path: tabray.cluster.serve:application
    args:
      run: runs/search  # or an s3:// address
      model: best  # to recommend, add k, items, include_seen or exact: see docs/ranking.md
    logging_config:
      enable_access_log: false
    deployments:
      - name: Predictions
        num_replicas: 1
        max_ongoing_requests: 64
        max_queued_requests: 100  # beyond these, a request gets 503
