# Three workers and their database, on one machine. See docs/how-to/deploying.md.
name: outlast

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
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    deploy:
      replicas: 3
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      OUTLAST_STORE: postgresql://outlast@postgres/outlast
      OUTLAST_BLOBS: /var/lib/outlast-blobs
      OUTLAST_GRACE: "25"
      PGPASSWORD: ${PGPASSWORD}
      # Passed on if they are set.
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    volumes:
      - blobs:/var/lib/outlast-blobs
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:9464/readyz", timeout=3)
      interval: 10s
      start_period: 60s
    stop_grace_period: 40s
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # For the sandbox.
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined

volumes:
  database:
  blobs:
