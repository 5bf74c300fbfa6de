# docs/deployment.md says how to make the three secrets.
name: tilewright

x-node: &node
  build: .
  init: true
  restart: unless-stopped
  # For Ray's object store.
  shm_size: 256m
  networks: [private]
  environment:
    RAY_AUTH_TOKEN: &ray-token ${RAY_AUTH_TOKEN:?set it in .env}
  healthcheck:
    test: [CMD-SHELL, 'find "$$TILEWRIGHT_HOME/heartbeat" -newermt "-20 seconds" | grep -q .']
    interval: 10s
    start_period: 60s

x-worker: &worker
  <<: *node
  command: [worker, --address, "head:6379", --heartbeat, heartbeat]
  depends_on:
    head: {condition: service_healthy}

services:
  api:
    <<: *node
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env}
      RAY_ADDRESS: head:6379
      RAY_AUTH_TOKEN: *ray-token
      TILEWRIGHT_DATABASE_URL: postgresql://tilewright@postgres:5432/tilewright
      TILEWRIGHT_READ_TOKEN: ${TILEWRIGHT_READ_TOKEN:-}
      TILEWRIGHT_TOKEN: ${TILEWRIGHT_TOKEN:?set it in .env}
    networks: [private, public]
    ports: ["${TILEWRIGHT_LISTEN:-127.0.0.1:8000}:8000"]
    volumes: ["home:/data"]
    depends_on:
      head: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
      interval: 30s
      start_period: 60s

  postgres:
    image: postgres:18
    user: postgres
    restart: unless-stopped
    networks: [private]
    environment:
      POSTGRES_PASSWORD: *password
      POSTGRES_USER: tilewright
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tilewright]
      interval: 10s
      start_period: 30s

  head:
    <<: *node
    command: [head, --address, "head:6379", --heartbeat, heartbeat]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: {EXTRAS: "onnx,cuda"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

networks:
  private: {internal: true}
  public:

volumes:
  database:
  home:
