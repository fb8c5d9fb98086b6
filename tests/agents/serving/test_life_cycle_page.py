"""Runs the commands of docs/life-cycle.md."""

import doctest
import re

from tests.harness.doubles import Double
from tests.harness.processes import ROOT
from tests.harness.programs import program
from tests.harness.waiting import eventually

COMMAND = re.compile(r"^\$ (.*\n(?:    .*\n)*)", re.M)


def test_the_page_shows_what_its_commands_print(world):
    bash, *_ = map(program, ("bash", "curl", "jq"))
    shown = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs/life-cycle.md").read_text(), re.S))
    _, *pieces = COMMAND.split(shown)
    commands, outputs = pieces[::2], pieces[1::2]
    (child,) = world.children("strands", ONETREE_WEBHOOK_HOSTS="127.0.0.1")
    with Double() as hook:
        script = "printf '\\0'\n".join(commands)
        script = script.replace("http://127.0.0.1:9001", child.url).replace("http://127.0.0.1:8000", hook.url)
        done = world.execute(bash, "-c", script)
        assert done.stderr == ""
        for command, wanted, printed in zip(commands, outputs, done.stdout.split("\0"), strict=True):
            assert doctest.OutputChecker().check_output(wanted, printed, doctest.ELLIPSIS), command + printed
        eventually(lambda: len(hook.requests) == 3, "the webhooks")
    assert hook.requests[-1].json["status"]["state"] == "completed"
