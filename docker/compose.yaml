# A PKI, a server, four honest and two malicious vehicles, Prometheus and Grafana.
# docker compose -f docker/compose.yaml up --build
name: defend

x-confined: &confined
  cap_drop: [ALL]
  init: true
  read_only: true
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  args: [BASE]
  network: ${BUILD_NETWORK:-default}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 4
  start_period: 3m

x-vehicle: &vehicle
  <<: *confined
  image: ${COMPOSE_PROJECT_NAME}-vehicle
  pull_policy: never
  command: vehicle --stay --credentials credentials --data images --server server:8443
  depends_on:
    server: { condition: service_healthy }
  # Six vehicles share one machine's cores.
  environment: { OMP_NUM_THREADS: "1" }
  healthcheck:
    <<: *health
    test: [CMD, python, /opt/defend/healthcheck.py, pseudonym, credentials]
  networks: [fleet]
  restart: on-failure

services:
  setup:
    <<: *confined
    build: { <<: *build, target: testbed-setup }
    command: >-
      /testbed --pki pki:9443 --server server:8443
      --honest car-1 car-2 car-3 car-4 --malicious car-5 car-6
    network_mode: none
    volumes:
      - pki:/testbed/pki
      - server:/testbed/server
      - car-1:/testbed/car-1
      - car-2:/testbed/car-2
      - car-3:/testbed/car-3
      - car-4:/testbed/car-4
      - car-5:/testbed/car-5
      - car-6:/testbed/car-6

  pki:
    <<: *confined
    build: { <<: *build, target: pki }
    command: pki serve pki --listen 0.0.0.0:9443
    depends_on:
      setup: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, /opt/defend/healthcheck.py, listens, "pki:9443"]
    networks: [fleet]
    restart: on-failure
    volumes: ["pki:/data"]

  # The name `metrics` is this container's address on the network `monitoring`, so the gateway's
  # port is all that a vehicle can reach.
  server:
    <<: *confined
    build: { <<: *build, target: server }
    command: >-
      server --credentials credentials --validation validation --out run
      --listen 0.0.0.0:8443 --metrics metrics:9464 --linger 86400
      --task friction --model tiny_cnn --rounds ${DEFEND_ROUNDS:-20}
      --per-round 6 --min-vehicles 5 --round-timeout 300
    depends_on:
      pki: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, /opt/defend/healthcheck.py, listens, "server:8443", "metrics:9464"]
    networks:
      fleet: {}
      monitoring: { aliases: [metrics] }
    restart: on-failure
    volumes: ["server:/data"]

  # It builds the image of all six.
  car-1: { <<: *vehicle, build: { <<: *build, target: vehicle }, volumes: ["car-1:/data"] }
  car-2: { <<: *vehicle, volumes: ["car-2:/data"] }
  car-3: { <<: *vehicle, volumes: ["car-3:/data"] }
  car-4: { <<: *vehicle, volumes: ["car-4:/data"] }
  car-5: { <<: *vehicle, volumes: ["car-5:/data"] }
  car-6: { <<: *vehicle, volumes: ["car-6:/data"] }

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: >-
      --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
      --web.listen-address=0.0.0.0:9090
    healthcheck:
      <<: *health
      test: [CMD, promtool, query, instant, "http://prometheus:9090", up]
    networks: [monitoring, dashboard]
    ports: ["127.0.0.1:9090:9090"]
    restart: on-failure
    volumes:
      - ../deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./targets.yml:/etc/prometheus/targets.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    depends_on:
      prometheus: { condition: service_healthy }
    # Anyone on this machine may look, and there is no account with a default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/defend.json
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      PROMETHEUS_URL: http://prometheus:9090
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
    networks: [dashboard]
    ports: ["127.0.0.1:3000:3000"]
    restart: on-failure
    volumes:
      - ../deploy/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ../deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ../deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  fleet:
    internal: true
    # Without this the host has an address on the network, and a vehicle could call its services.
    driver_opts: { com.docker.network.bridge.inhibit_ipv4: "true" }
  monitoring: { internal: true }
  dashboard: {}

volumes:
  pki: {}
  server: {}
  car-1: {}
  car-2: {}
  car-3: {}
  car-4: {}
  car-5: {}
  car-6: {}
  prometheus: {}
  grafana: {}
