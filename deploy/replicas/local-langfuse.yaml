# Added by `make replicas` when spans go to the Langfuse of `make langfuse`.
# That Langfuse listens on the host's loopback, which a container cannot reach.
services:
  collector:
    networks: [default, langfuse]
    environment:
      LANGFUSE_BASE_URL: http://langfuse:3000

networks:
  langfuse:
    name: onetree-langfuse_default
    external: true
