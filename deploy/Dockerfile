# From the project's root: docker build -f deploy/Dockerfile -t onetree .
# For Bedrock AgentCore, add --platform linux/arm64, and --target agentcore or --target agentcore-adot.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV VIRTUAL_ENV=/opt/onetree UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN pip install --no-cache-dir uv==0.13.15 && python -m venv --without-pip "$VIRTUAL_ENV"
WORKDIR /source
# The dependencies first, so that a change to the code does not install them again.
COPY pyproject.toml requirements.lock ./
RUN uv pip install --constraint requirements.lock --requirements pyproject.toml --extra postgresql --extra agentcore
COPY . .
RUN uv pip install --no-deps .

# ADOT pins older releases of PyYAML and protobuf, so it has a folder of its own, which comes first.
FROM build AS build-adot
RUN uv pip install --requirement tests/environments/adot.lock --target /opt/adot

FROM ${BASE} AS installed
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/onetree onetree
COPY --from=build /opt/onetree /opt/onetree
ENV PATH=/opt/onetree/bin:$PATH ONETREE_HOME=/var/lib/onetree
USER 10001:10001
WORKDIR /var/lib/onetree
# Each documentation server builds its index, finds no client, and exits. Containers then start sooner.
RUN for library in strands langchain; do \
      ONETREE_STORE=false python -m onetree.agents.docs.server "$library" </dev/null || exit; \
    done

EXPOSE 9000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9000); c.request('GET', '/ping'); assert c.getresponse().status == 200"]

# An AgentCore runtime takes no command, so the variable CHILD chooses the agent.
# The platform checks callers before they reach the container.
FROM installed AS agentcore
ENV CHILD=strands
CMD ["sh", "-c", "exec onetree child $CHILD --agentcore --host 0.0.0.0 --allow-unauthenticated"]

FROM agentcore AS agentcore-adot
COPY --from=build-adot /opt/adot /opt/adot
# /ping cannot flush the documentation server's exporter, so that sends every 0.2 s.
ENV PATH=$PATH:/opt/adot/bin PYTHONPATH=/opt/adot AGENT_OBSERVABILITY_ENABLED=true \
    OTEL_PYTHON_DISTRO=aws_distro OTEL_PYTHON_CONFIGURATOR=aws_configurator OTEL_BSP_SCHEDULE_DELAY=200
ENTRYPOINT ["opentelemetry-instrument"]
CMD ["sh", "-c", "exec onetree child $CHILD --agentcore --host 0.0.0.0 --allow-unauthenticated"]

# The last stage is the one that is built when no target is named.
FROM installed
ENTRYPOINT ["onetree"]
CMD ["child", "strands", "--host", "0.0.0.0", "--port", "9000"]
