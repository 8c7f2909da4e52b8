# PostgreSQL, three replicas and a load balancer on one machine. See docs/deployment.md.
name: branchworker

x-replica: &replica
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s # longer than shutdown_timeout
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ADMIN_TOKEN: ${ADMIN_TOKEN:?choose a token for the admin}
    GIT_TOKEN: ${GIT_TOKEN:?give the token for the remote}
  configs:
    - source: service
      target: /etc/branchworker/service.toml
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as it; it.urlopen("http://127.0.0.1:8417/readyz", timeout=2)
    interval: 5s
    start_period: 30s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: branchworker
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, since the server that initialises the volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=branchworker]
      interval: 2s
      start_period: 60s

  replica1:
    <<: *replica
    volumes: [state1:/var/lib/branchworker]
  replica2:
    <<: *replica
    volumes: [state2:/var/lib/branchworker]
  replica3:
    <<: *replica
    volumes: [state3:/var/lib/branchworker]

  balancer:
    image: haproxy:2.8
    restart: unless-stopped
    ports: ["127.0.0.1:8417:8417"]
    configs:
      - source: balancer
        target: /usr/local/etc/haproxy/haproxy.cfg
    depends_on: [replica1, replica2, replica3]

configs:
  service:
    file: service.toml
  balancer:
    file: haproxy.cfg

volumes:
  database:
  state1:
  state2:
  state3:
