name: demur

x-demur: &demur
  # Without DEMUR_API_KEY, the first start makes a random key, and the volume `key` keeps it.
  entrypoint:
    - sh
    - -ec
    - |
      if [ -z "$$DEMUR_API_KEY" ]; then
        (
          umask 077
          flock 9 # the GPU's service shares the key
          [ -s /key/api.key ] || python -c 'import secrets; print(secrets.token_urlsafe(32))' >/key/api.key
        ) 9</key
        DEMUR_API_KEY=$$(cat /key/api.key)
        export DEMUR_API_KEY
        echo "To see the API key, run: docker compose exec demur cat /key/api.key" >&2
      fi
      exec demur "$$@"
    - demur
  command: [serve]
  environment:
    DEMUR_JOURNAL: sqlite:////journal/journal.db
    DEMUR_API_KEY: # passed on only if you set it
  volumes:
    - ./models:/models:ro
    - journal:/journal
    - key:/key
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped
  networks:
    default:
      aliases: [demur-replicas] # the name that Prometheus looks up

services:
  demur:
    <<: *demur
    build: {context: ., target: cpu}
    ports: ["127.0.0.1:8000:8000"]

  demur-gpu:
    <<: *demur
    profiles: [gpu]
    build: {context: ., target: gpu}
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/demur.json
      # Each of these would call out.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  journal:
  key:
  prometheus:
