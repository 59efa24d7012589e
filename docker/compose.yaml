# Copy env.example to .env, fill it in, and run `docker compose up --detach --build` here.
x-kept: &kept
  restart: unless-stopped
  # Docker's default keeps logs for ever, until the disk is full.
  logging:
    driver: local

x-jitai: &jitai
  <<: *kept
  build:
    context: ..
    dockerfile: docker/Dockerfile
  env_file: .env
  environment:
    JITAI_DATABASE_URL: postgresql://jitai:${POSTGRES_PASSWORD:?Set it in .env}@database/jitai
    JITAI_PUBLIC_URL: https://${JITAI_DOMAIN:?Set it in .env}
    # Only the proxy can reach the web processes, so its word on a caller's address is taken.
    FORWARDED_ALLOW_IPS: "*"
  # Erasures and revocations, which `jitai restore` applies again.
  volumes: ["journal:/home/jitai/jitai-journal"]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Time to record a message that is on its way out.
  stop_grace_period: 40s

x-migrated: &migrated
  migration:
    condition: service_completed_successfully

services:
  database:
    <<: *kept
    image: postgres:15
    environment:
      POSTGRES_USER: jitai
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    # Its log would otherwise quote the rows that it refuses.
    command: [postgres, -c, log_error_verbosity=terse]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, jitai]
      interval: 5s
      retries: 24

  migration:
    <<: *jitai
    command: [jitai, migrate]
    restart: "no"
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      disable: true

  web:
    <<: *jitai
    command: [jitai, serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    depends_on: *migrated

  worker:
    <<: *jitai
    command: [jitai, worker]
    depends_on: *migrated
    healthcheck:
      test: [CMD, jitai, status]
      interval: 60s
      timeout: 30s
      start_period: 60s

  proxy:
    <<: *kept
    image: caddy:2
    environment:
      JITAI_DOMAIN: ${JITAI_DOMAIN:?Set it in .env}
    ports: ["80:80", "443:443"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    depends_on: [web]

volumes:
  certificates:
  database:
  journal:
