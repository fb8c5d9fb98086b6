"""What can be run of deploy/ without a Docker engine: the secrets, and the proxy in front of real replicas."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values

from onetree.testing import assert_one_tree
from tests.harness.client import Caller, until_first_chunk
from tests.harness.processes import ROOT, free_port, http
from tests.harness.programs import program
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

DEPLOY = ROOT / "deploy"


@pytest.fixture
def up(world):
    """Runs a copy of up.py. `docker` only notes what it was given, in `docker.log`."""
    shutil.copytree(DEPLOY, world.folder / "deploy", ignore=shutil.ignore_patterns(".env"))
    (docker := world.folder / "bin" / "docker").parent.mkdir()
    docker.write_text('#!/bin/sh\necho "$@" "$LANGFUSE_BASE_URL" >docker.log\nexit "${DOCKER_EXIT:-0}"\n')
    docker.chmod(0o755)
    return lambda stack, **env: world.execute(
        sys.executable, "deploy/up.py", stack, **{"PATH": docker.parent} | env
    )


def compose(stack, token=None):
    text = (DEPLOY / stack / "compose.yaml").read_text()
    return yaml.safe_load(text.replace("${REPLICAS_TOKEN:?}", token) if token else text)["services"]


def test_the_printed_lines_lead_from_langfuse_to_replicas_that_send_to_it(world, up):
    refused = up("replicas")
    assert (refused.returncode, "make langfuse" in refused.stderr) == (2, True)
    shutil.copy(ROOT / ".env.example", settings := world.folder / ".env")

    secrets = {}
    for stack in ("langfuse", "replicas"):
        done = up(stack)
        assert (done.returncode, done.stderr) == (0, "")
        settings.write_text(settings.read_text() + "".join(re.findall(r"^[A-Z_]+=.*\n", done.stdout, re.M)))
        file = world.folder / "deploy" / stack / ".env"
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert set(dotenv_values(file)) == set(re.findall(r"\$\{(\w+)", str(compose(stack))))
        secrets |= dotenv_values(file)

    assert len(set(secrets.values())) == len(secrets)
    assert re.fullmatch("[0-9a-f]{64}", secrets["LANGFUSE_ENCRYPTION_KEY"])  # Langfuse takes no other
    given = dotenv_values(settings)
    assert given["LANGFUSE_SECRET_KEY"] == secrets["LANGFUSE_INIT_PROJECT_SECRET_KEY"]
    assert given["ONETREE_TOKEN"] == secrets["REPLICAS_TOKEN"]
    assert "local-langfuse.yaml" in (world.folder / "docker.log").read_text()

    for given, files, seen in (
        ("http://127.0.0.1:9/lf/", "compose.yaml", "http://host.docker.internal:9/lf"),
        ("https://langfuse.example", "compose.yaml", "https://langfuse.example"),
        ("http://localhost:3000", "local-langfuse.yaml", "http://localhost:3000"),  # That file replaces it.
    ):
        assert up("replicas", LANGFUSE_PUBLIC_KEY="pk-lf-other", LANGFUSE_BASE_URL=given).returncode == 0
        assert (
            (world.folder / "docker.log").read_text().endswith(f"{files} up --build --detach --wait {seen}\n")
        )


def test_secrets_outlast_every_failure(world, up):
    file = world.folder / "deploy" / "langfuse" / ".env"
    done = up("langfuse", PATH=world.folder)
    assert (done.returncode, done.stderr.partition(".")[0]) == (1, "Docker is not installed")
    written = file.read_bytes()
    assert up("langfuse", DOCKER_EXIT=1).returncode == 1
    assert file.read_bytes() == written

    file.write_bytes(damaged := re.sub(b"LANGFUSE_SALT=.*", b"", written))
    done = up("langfuse")
    assert (done.returncode, "lacks LANGFUSE_SALT" in done.stderr, file.read_bytes()) == (2, True, damaged)


@pytest.mark.parametrize("stack", ["langfuse", "replicas"])
def test_one_port_is_published_on_loopback_and_git_ignores_the_secrets(tmp_path, stack):
    (port,) = (port for service in compose(stack).values() for port in service.get("ports", ()))
    assert port.startswith("127.0.0.1:")
    shutil.copy(ROOT / ".gitignore", tmp_path)
    for command in (["init"], ["check-ignore", f"deploy/{stack}/.env"]):
        subprocess.run(["git", *command, "--quiet"], cwd=tmp_path, check=True)


def test_the_agentcore_images_start_a_child_without_being_given_a_command(world):
    text = (DEPLOY / "Dockerfile").read_text()
    stages = dict(re.findall(r"(?ms)^FROM \S+ AS (\S+)$(.*?)(?=^FROM)", text))
    targets = ("agentcore", "agentcore-adot")
    (command,) = {re.search(r"(?m)^CMD (.*)", stages[target])[1] for target in targets}
    port = free_port()
    child = world.start(
        *json.loads(command.replace("0.0.0.0", "127.0.0.1")),
        port=port,
        PATH=f"{Path(sys.executable).parent}:{os.defpath}",
        CHILD=re.search(r"ENV CHILD=(\S+)", stages["agentcore"])[1],
        A2A_PORT=port,
    ).ready()
    assert Caller(child.url).send("What is a hook?")["status"]["state"] == "completed"


def test_the_proxy_spreads_questions_and_takes_a_cancel_to_the_replica_that_runs_it(world, langfuse, models):
    nginx, port = program("nginx"), free_port()
    public = compose("replicas")["strands"]["environment"]["ONETREE_PUBLIC_URL"].replace("8080", str(port))
    langfuse.fault = lambda request: len(langfuse.requests) == 1 and not request.reply(500)
    services = compose("replicas", token="t0ken")
    collector = world.serve(
        services["collector"]["command"][0],
        "--wait",
        0.3,
        **services["collector"]["environment"] | langfuse.env,
        ONETREE_HOME=world.folder / "collector",
    ).ready()
    exporting = {
        name: value.replace("http://collector:9000", collector.url)
        for name, value in services["strands"]["environment"].items()
        if name.startswith("OTEL_")
    }
    world.env |= models.env() | {"ONETREE_TOKEN": "t0ken"}
    replicas = world.children("strands", "strands", ONETREE_PUBLIC_URL=public, **exporting)
    servers = "".join(f"server 127.0.0.1:{replica.port};" for replica in replicas)
    site = re.sub(r"server \w+:9000;", servers, (DEPLOY / "replicas" / "nginx.conf").read_text())
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    folders = "".join(
        f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; pid pid; error_log stderr; events {{}} http {{ access_log off; {folders}\n{site} }}"
    (world.folder / "nginx.conf").write_text(main)
    world.start(nginx, "-p", world.folder, "-c", "nginx.conf", "-e", "stderr", port=port).ready(
        "/strands-expert/ping"
    )
    url = public.format(name="strands-expert")

    answer = world.ask("Through the proxy", ONETREE_AGENT_URLS=url, **exporting)
    assert_one_tree(langfuse.trace(answer["trace_id"], 20))

    def busy():
        return [each for each in replicas if http.get(f"{each.url}/ping").json()["status"] == "HealthyBusy"]

    used = set()
    for number in range(1, 7):
        trace = f"00-{number:032x}-{{}}-01"
        asker, canceller = (Caller(url, "t0ken", traceparent=trace.format(span * 16)) for span in "ab")
        with asker.stream("words=400 pause=0.05") as events:
            task = until_first_chunk(events)["taskId"]
            used.update(busy())
            assert canceller.call("tasks/cancel", {"id": task})["status"]["state"] == "canceled"
        eventually(lambda: not busy())
    assert used == set(replicas)
