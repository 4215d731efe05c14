# Three workers and their database, on one machine. `--profile e2b` adds the sandbox service.
# See docs/how-to/deploying.md.
name: outlast

x-environment: &environment
  OUTLAST_STORE: postgresql://outlast@postgres/outlast
  OUTLAST_BLOBS: /var/lib/outlast-blobs
  OUTLAST_GRACE: "25"
  PGPASSWORD: ${PGPASSWORD}

x-outlast: &outlast
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  depends_on:
    postgres:
      condition: service_healthy
  volumes:
    - blobs:/var/lib/outlast-blobs
  stop_grace_period: 40s
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    # For the sandbox.
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: outlast
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that initialises the database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, outlast]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  worker:
    <<: *outlast
    deploy:
      replicas: 3
    environment:
      <<: *environment
      # Passed on if they are set.
      OUTLAST_SANDBOX:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:9464/readyz", timeout=3)
      interval: 10s
      start_period: 60s

  e2b:
    <<: *outlast
    profiles: [e2b]
    command:
      - outlast
      - serve
      - --e2b
      - --no-worker
      - --host
      - 0.0.0.0
      - --port
      - "7878"
      - --template
      - base=python:3.12
    environment:
      <<: *environment
      OUTLAST_SANDBOX: gvisor
      # The server needs this. `:?` would demand it even when the profile is off.
      OUTLAST_TOKEN:
    ports:
      - 127.0.0.1:7878:7878 # Plain HTTP, so for this machine only.
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:7878/readyz", timeout=3)
      interval: 10s
      start_period: 60s

volumes:
  database:
  blobs:
