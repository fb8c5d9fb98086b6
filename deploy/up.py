"""Starts one of the Compose stacks beside this file, and says how to point onetree at it.

A stack's secrets are generated once, into `.env` in its folder, where Compose finds them.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from urllib.parse import urlsplit

from dotenv import dotenv_values

from onetree.errors import Problem, UsageProblem
from onetree.settings import load_settings
from onetree.urls import is_loopback, origin

HERE = Path(__file__).parent


def langfuse() -> str:
    passwords = (f"{store}_PASSWORD" for store in ("POSTGRES", "CLICKHOUSE", "REDIS", "MINIO"))
    secrets = _secrets(
        "langfuse",
        LANGFUSE_INIT_USER_EMAIL="admin@example.com",
        LANGFUSE_INIT_USER_PASSWORD=token_hex(12),
        LANGFUSE_INIT_PROJECT_PUBLIC_KEY=f"pk-lf-{token_hex(16)}",
        LANGFUSE_INIT_PROJECT_SECRET_KEY=f"sk-lf-{token_hex(16)}",
        **{
            f"LANGFUSE_{name}": token_hex(32)
            for name in ("SALT", "ENCRYPTION_KEY", "NEXTAUTH_SECRET", *passwords)
        },
    )
    _up("langfuse")
    return """
Langfuse is at http://localhost:3000. Sign in as {LANGFUSE_INIT_USER_EMAIL}
with the password {LANGFUSE_INIT_USER_PASSWORD}

Add these lines to the end of .env, beside the Makefile. Create it if need be.

LANGFUSE_BASE_URL=http://localhost:3000
LANGFUSE_PUBLIC_KEY={LANGFUSE_INIT_PROJECT_PUBLIC_KEY}
LANGFUSE_SECRET_KEY={LANGFUSE_INIT_PROJECT_SECRET_KEY}

Then `make demo` ends with links to its two traces.
To stop Langfuse: docker compose -p onetree-langfuse down""".format_map(secrets)


def replicas() -> str:
    # This also puts ./.env into the environment, where Compose finds the model and the keys.
    settings = load_settings()
    if not settings.langfuse_public_key:
        raise UsageProblem(
            "The collector needs Langfuse's keys in .env. Use your own, or run `make langfuse`."
        )
    os.environ["LANGFUSE_BASE_URL"] = settings.langfuse_url
    secrets = _secrets("replicas", REPLICAS_TOKEN=token_hex(32), REPLICAS_POSTGRES_PASSWORD=token_hex(32))
    own_key = _read("langfuse").get("LANGFUSE_INIT_PROJECT_PUBLIC_KEY")
    _, host, port = origin(settings.langfuse_url)
    is_local = own_key and (settings.langfuse_public_key == own_key or (is_loopback(host) and port == 3000))
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", *([] if is_local else ["LANGFUSE_BASE_URL"])):
        _point_at_the_host(name)
    _up("replicas", *(["local-langfuse.yaml"] if is_local else []))
    return """
The children are behind http://127.0.0.1:8080. Add these lines to the end of .env:

ONETREE_AGENT_URLS=http://127.0.0.1:8080/strands-expert,http://127.0.0.1:8080/langchain-expert
ONETREE_TOKEN={REPLICAS_TOKEN}

Then `make run-parent` asks them.
To stop them: docker compose -p onetree-replicas down""".format_map(secrets)


def _point_at_the_host(name: str) -> None:
    """In a container, a loopback address would mean the container itself."""
    parts = urlsplit(os.environ.get(name, ""))
    if is_loopback(parts.hostname):
        user, at, _ = parts.netloc.rpartition("@")
        if parts.port:
            port = f":{parts.port}"
        else:
            port = ""
        os.environ[name] = parts._replace(netloc=f"{user}{at}host.docker.internal{port}").geturl()
        print(
            f"The containers reach {name} at host.docker.internal{port}. "
            "On Linux, that server must listen beyond loopback for this."
        )


def _secrets(stack: str, **fresh: str) -> dict[str, str | None]:
    """The stack's secrets. A file that exists is never written to: the stack's volumes depend on it."""
    path = HERE / stack / ".env"
    with suppress(FileExistsError), open(path, "x", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        file.write("# Keep this file: the stack's volumes cannot be opened without it.\n")
        file.writelines(f"{name}={value}\n" for name, value in fresh.items())
        print(f"Wrote new secrets to deploy/{stack}/.env.", flush=True)
    secrets = _read(stack)
    missing = [name for name in fresh if not secrets.get(name)]
    if missing:
        raise UsageProblem(f"deploy/{stack}/.env lacks {missing[0]}. Put it back: see docs/deployment.md.")
    return secrets


def _read(stack: str) -> dict[str, str | None]:
    return dotenv_values(HERE / stack / ".env", encoding="utf-8-sig")


def _up(stack: str, *overrides: str) -> None:
    if not shutil.which("docker"):
        raise Problem(f"Docker is not installed. Install it, with Compose, and run `make {stack}` again.")
    files = [f"--file={HERE / stack / name}" for name in ("compose.yaml", *overrides)]
    if subprocess.run(["docker", "compose", *files, "up", "--build", "--detach", "--wait"]).returncode:
        raise Problem(
            f"`docker compose` (2.17 or newer) failed. Mend what it reports, and run `make {stack}` again."
        )


if __name__ == "__main__":
    stacks = {"langfuse": langfuse, "replicas": replicas}
    try:
        name = " ".join(sys.argv[1:])
        if name not in stacks:
            raise UsageProblem("Run `make langfuse` or `make replicas`.")
        print(stacks[name]())
    except Problem as problem:
        print(problem, file=sys.stderr)
        sys.exit(problem.exit_code)
