# serve deploy deploy/ray/serve.yaml
http_options:
  host: 127.0.0.1 # 0.0.0.0 takes calls from other machines, and needs DEMUR_API_KEY or DEMUR_KEYS.
  port: 8000
applications:
  - name: demur
    import_path: demur.cluster:application
    args:
      models: /models # the same path on every node
      provider: cpu
      # For an ensemble too large for one device, share its members among these:
      # member_hosts:
      #   - {num_gpus: 1}
      #   - {num_gpus: 1}
    deployments:
      - name: demur
        ray_actor_options: {num_cpus: 1}
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 16
