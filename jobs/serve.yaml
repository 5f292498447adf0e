# serve run jobs/serve.yaml
# Answers POST requests with JSON rows. It has no authentication, so it listens on loopback only.
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: tabray
    route_prefix: /
    import_path: tabray.cluster.serve:application
    args:
      run: runs/search  # or an s3:// address
      model: best  # to recommend, add k, items, include_seen or exact: see docs/ranking.md
    deployments:
      - name: Predictions
        num_replicas: 1
        max_queued_requests: 100
