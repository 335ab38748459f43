# With your tenant:   cp example.env .env, fill it in, then docker compose up --build
# With the emulator:  docker compose --env-file emulator.env up --build
name: graph-exporter

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-exporter: &exporter
  <<: *hardened
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    GRAPH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

services:
  worker:
    <<: *exporter
    command: [celery, -A, exporter, worker, -P, gevent, -c, "128"]
    env_file: ${SETTINGS_FILE:-.env}
    volumes:
      - emulator-ca:/run/emulator:ro
      - ./outputs:/etc/graph-exporter:ro # See outputs/config.yaml.
      - records:/var/log/graph
    ports: ["127.0.0.1:9808:9808"]
    mem_limit: 512m
    depends_on:
      redis: {condition: service_healthy}
      emulator: {condition: service_healthy, required: false}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9808/healthz")
      timeout: 10s

  beat:
    <<: *exporter
    command: [celery, -A, exporter, beat]
    mem_limit: 160m
    depends_on:
      redis: {condition: service_healthy}

  # docs/deploy.rst derives the sizes.
  redis:
    <<: *hardened
    image: redis:8-alpine
    user: redis
    command:
      - redis-server
      - --port
      - "6379"
      - --dir
      - /data
      - --requirepass
      - ${REDIS_PASSWORD}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --save
      - ""
      - --maxmemory
      - 640mb
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    ports: ["127.0.0.1:6379:6379"] # For a consumer on this host.
    mem_limit: 1280m
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      start_period: 1m

  emulator:
    <<: *exporter
    profiles: [emulator]
    restart: "no" # A restart would generate a different CA and different records.
    command:
      - python
      - -m
      - exporter.emulator
      - --host=0.0.0.0
      - --port=8443
      - --name=emulator
      - --directory=/run/emulator
      - --rate=20
      - --backlog=600
    volumes: ["emulator-ca:/run/emulator"]
    tmpfs: [/tmp]
    healthcheck:
      test: [CMD, test, -f, /run/emulator/ca.pem]
      interval: 2s
      start_period: 30s

volumes:
  redis:
  records:
  # A tmpfs, so that the CA of an earlier run cannot pass the emulator's health check.
  emulator-ca:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=1m,uid=10001"}
