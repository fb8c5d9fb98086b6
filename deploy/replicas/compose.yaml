# Two replicas of each child behind nginx. `make replicas` writes the secrets to .env in this folder,
# and starts it. A setting without a value is taken from the environment.
name: onetree-replicas

x-onetree: &onetree
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  extra_hosts: ["host.docker.internal:host-gateway"] # `make replicas` puts this name in place of localhost
  stop_grace_period: 30s # more than ONETREE_SHUTDOWN_SECONDS

x-child: &child
  <<: *onetree
  deploy:
    replicas: 2
  volumes: [/var/lib/onetree] # each replica's own, for the spans that are not yet sent
  depends_on:
    database: { condition: service_healthy }
    collector: { condition: service_started }
  environment:
    ONETREE_PUBLIC_URL: http://127.0.0.1:8080/{name}
    ONETREE_TOKEN: ${REPLICAS_TOKEN:?run make replicas}
    ONETREE_DATABASE_URL: postgresql://onetree:${REPLICAS_POSTGRES_PASSWORD:?}@database/onetree
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:9000
    OTEL_EXPORTER_OTLP_HEADERS: Authorization=Bearer%20${REPLICAS_TOKEN:?}
    LANGFUSE_TRACING_ENVIRONMENT:
    LANGFUSE_RELEASE:
    ONETREE_CAPTURE_CONTENT:
    ONETREE_REDACT:
    ONETREE_REDACT_PERSONAL:
    ONETREE_MODEL:
    ANTHROPIC_API_KEY:
    ANTHROPIC_AUTH_TOKEN:
    ANTHROPIC_BASE_URL:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    AWS_REGION:
    AWS_BEARER_TOKEN_BEDROCK:

services:
  strands:
    <<: *child
    command: [child, strands, --host, 0.0.0.0, --port, "9000"]

  langchain:
    <<: *child
    command: [child, langchain, --runtime, langchain, --host, 0.0.0.0, --port, "9000"]

  proxy:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: # nginx looks the replicas up once, when it starts
      strands: { condition: service_healthy, restart: true }
      langchain: { condition: service_healthy, restart: true }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: onetree
      POSTGRES_PASSWORD: ${REPLICAS_POSTGRES_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, onetree]
      interval: 3s
      retries: 40

  # Only the collector holds Langfuse's keys. It keeps each span on disk until Langfuse has taken it.
  collector:
    <<: *onetree
    command: [collect, --host, 0.0.0.0, --port, "9000"] # the port of the image's health check
    volumes: ["collector:/var/lib/onetree"]
    environment:
      ONETREE_TOKEN: ${REPLICAS_TOKEN:?}
      LANGFUSE_BASE_URL:
      LANGFUSE_PUBLIC_KEY:
      LANGFUSE_SECRET_KEY:

volumes:
  collector:
  database:
