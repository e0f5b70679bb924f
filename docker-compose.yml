# PostgreSQL, the service and a runner on the CPU; with `--profile nvidia`, on the GPUs instead. docs/guide/fleet.md has the steps.
name: tilewright

x-database: &database
  TILEWRIGHT_DB: postgresql://tilewright@postgres/tilewright
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?put one in .env, made by openssl rand -hex 24}

x-runner: &runner
  command: ["runner"]
  environment:
    TILEWRIGHT_SERVER: http://service:8420
    TILEWRIGHT_TOKEN: &runner-token ${RUNNER_TOKEN:?put one in .env, made by openssl rand -hex 24}
  init: true
  networks: [fleet]
  depends_on:
    service: { condition: service_healthy }
  restart: unless-stopped

services:
  postgres:
    image: postgres:15
    user: postgres
    environment:
      POSTGRES_USER: tilewright
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      # Over TCP: while it makes a new database, the image runs a server that listens on its socket alone.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "tilewright"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  # Runs once at each start. Without a token the service would refuse to listen.
  runner-token:
    build: .
    command: ["token", "create", "runners", "--scope", "runner", "--adopt"]
    environment:
      <<: *database
      TILEWRIGHT_TOKEN: *runner-token
    networks: [storage]
    depends_on:
      postgres: { condition: service_healthy }

  service:
    build: .
    command: ["serve", "--host", "0.0.0.0"]
    environment: *database
    ports: ["${TILEWRIGHT_PUBLISH:-127.0.0.1}:8420:8420"]
    networks: [storage, fleet]
    depends_on:
      runner-token: { condition: service_completed_successfully }
    healthcheck:
      test: ["CMD", "python", "-c", "import httpx; httpx.get('http://127.0.0.1:8420/healthz').raise_for_status()"]
      interval: 10s
      start_period: 30s
    restart: unless-stopped

  runner:
    <<: *runner
    profiles: ["", cpu] # the empty name stands for no profile at all
    build: { context: ., args: { EXTRAS: sycl } }
    hostname: cpu-runner # a device's name starts with its host's, which must outlast the container

  # Docker makes a missing folder for root alone, and the runner is not root.
  device-locks:
    build: .
    profiles: [nvidia]
    user: root
    entrypoint: ["chmod", "777", "/tmp/tilewright-devices"]
    volumes: &locks ["/tmp/tilewright-devices:/tmp/tilewright-devices"]
    network_mode: none

  nvidia-runner:
    <<: *runner
    profiles: [nvidia]
    build: { context: ., args: { EXTRAS: "${CUDA_EXTRA:-cuda13}" } }
    hostname: gpu-runner
    volumes: *locks # shared with every other runner of the machine
    depends_on:
      service: { condition: service_healthy }
      device-locks: { condition: service_completed_successfully }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute, utility] }]

networks:
  fleet:
  storage: { internal: true } # no runner can reach the database

volumes:
  database:
