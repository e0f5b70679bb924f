# `docker compose up` brings the service on SQLite and a runner on the SYCL CPU device.
name: tilewright

services:
  service:
    build: .
    command: ["serve", "--host", "0.0.0.0"]
    # Whoever reaches the port can submit jobs, so it is published on this machine alone.
    ports: ["127.0.0.1:8420:8420"]
    volumes: ["data:/data"]
    healthcheck:
      test: ["CMD", "python", "-c", "import httpx; httpx.get('http://127.0.0.1:8420/healthz').raise_for_status()"]
      interval: 10s
      start_period: 30s
    restart: unless-stopped

  runner:
    build:
      context: .
      args: { EXTRAS: sycl }
    command: ["runner", "--server", "http://service:8420"]
    # A device's name starts with its host's, which must outlast the container.
    hostname: cpu-runner
    init: true
    depends_on:
      service: { condition: service_healthy }
    restart: unless-stopped

volumes:
  data:
