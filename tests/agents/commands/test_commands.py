"""The commands, as a person meets them: what they print, and how they fail."""

import re
import signal
import socket
import sys

import psutil
import pytest

from tests.harness.langfuse import PROJECT
from tests.harness.processes import HELD_AGENT, ONETREE, ROOT, free_port, http
from tests.harness.terminal import Terminal
from tests.harness.waiting import eventually


def one_line(done, code):
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1), done.stderr
    return done.stderr


def test_help_loads_no_heavy_library(world):
    done = world.execute(sys.executable, "-X", "importtime", "-m", "onetree", "--help")
    assert "compare" in done.stdout
    assert not re.search(r"\| +(strands|opentelemetry|pydantic|httpx)$", done.stderr, re.M)


def test_a_piped_chat_has_commands_and_remembers_the_topic(offline):
    lines = [
        "\ufeff/help",
        "/agents",
        "How do I trim messages in LangChain?",
        "Tell me more about that",
        "/nope",
    ]
    lines += ["/new", "/RAW", "What day is it today?", "Strands zzyzx quux", "/quit", "never asked"]
    done = offline.run("parent", stdin="\r\n".join(lines))
    assert one_line(done, 0) == "There is no command /nope. Type /help.\n"
    assert "not an LLM" in done.stdout
    assert "\x1b" not in done.stdout
    assert f"langchain-expert  {offline.langchain.url}" in done.stdout
    first, follow_up, day, nothing, end = re.split(r"Langfuse: \S+\n", done.stdout)
    assert "trim_messages" in first
    assert re.search(r"Source:\W+([\w.]+)", follow_up)[1] == re.search(r'"more" for\W+([\w.]+)', first)[1]
    assert re.search(r"It is \w+day, \d{4}-\d\d-\d\d, \d\d:\d\d:\d\d \S+ \(UTC[+-]", day)
    assert "─ execute_tool current_time" in day
    assert "has nothing on that" in nothing
    assert end == ""
    assert len(set(re.findall(r"· session (\w+)", done.stdout))) == 2


def test_in_a_terminal_ctrl_c_cancels_the_childs_task_and_the_chat_goes_on(llm, models):
    with Terminal(llm, "parent", NO_COLOR="1") as terminal:
        terminal.expect("> ")
        terminal.type("cut-short words=600 pause=0.1\r")
        terminal.expect("strands-expert: calling search_docs")
        eventually(lambda: len(models.about("cut-short")) == 4)
        terminal.type("\x03")
        terminal.expect("Cancelled.")
        trace_id = terminal.expect(r"traces/(\w{32})")[1]
        eventually(lambda: models.about("cut-short")[-1].hung_up, "the model call to stop")
        terminal.expect("> ")
        terminal.type("\x1b[A")  # the history has the last question
        terminal.expect("cut-short")
        terminal.type("\x15short\r")
        terminal.expect("w0 w1 w2 w3 w4")
        terminal.expect("> ")
        terminal.type("\x04")
        assert terminal.process.wait(30) == 0
    assert not re.search(r"Traceback|Warning|\x1b\[[\d;]*3[1-6]m", terminal.output)
    spans = llm.langfuse.trace(trace_id, 21)
    assert all(span.error is None for span in spans)
    assert "invoke_agent strands-expert" in {s.name for s in spans if "onetree.cancelled" in s.attributes}


def test_children_have_labelled_logs_and_all_stop_on_ctrl_c(world):
    ports = free_port(), free_port()
    both = world.start(
        *ONETREE, "children", ONETREE_AGENT_URLS="http://localhost:{}/, http://127.0.0.1:{}".format(*ports)
    )
    eventually(lambda: "Both children are ready" in both.log or both.poll(), seconds=90)
    assert f"  strands │ strands-expert is ready at http://127.0.0.1:{ports[0]}/" in both.log
    family = psutil.Process(both.pid).children(recursive=True)
    assert len(family) == 4  # each child has its MCP server
    both.send_signal(signal.SIGINT)
    assert both.wait(30) == 0
    assert psutil.wait_procs(family, 10)[1] == []
    assert len(both.log.splitlines()) == 3


def test_a_busy_port_is_named_also_under_python_file(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = world.execute(sys.executable, ROOT / "child_agent_langchain.py", "--port", port)
    assert one_line(done, 1).startswith(f"Port {port} is in use. Stop what runs there")


def test_python_parent_agent_py_runs_once_and_says_how_to_start_the_children(world):
    file = world.folder / "elsewhere" / "parent_agent.py"
    file.parent.mkdir()
    file.write_text(f"print('ran')\n{(ROOT / 'parent_agent.py').read_text()}")
    urls = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    env = {"ONETREE_AGENT_URLS": ",".join(urls), "PYTHONPATH": f"{world.environment()['PYTHONPATH']}:{ROOT}"}
    done = world.execute(sys.executable, file, "--json", "Hooks?", **env)
    assert done.stdout.splitlines().count("ran") == 1
    assert one_line(done, 1) == (
        f"No agent answers at {urls[0]} or {urls[1]}. Run `make run-children`, or check ONETREE_AGENT_URLS.\n"
    )


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"LANGFUSE_PUBLIC_KEY": "pk-lf-1"}, "LANGFUSE_PUBLIC_KEY is set but LANGFUSE_SECRET_KEY is not"),
        ({"ONETREE_MODEL": "anthropic:x"}, "ANTHROPIC_API_KEY is not set"),
        ({"ONETREE_MODEL": "bedrock"}, "there are no AWS credentials"),
    ],
)
def test_a_missing_key_is_one_line(world, env, said):
    assert said in one_line(world.run("demo", **env), 2)


def test_keys_that_the_children_have_not_read_are_pointed_out(world, langfuse):
    world.children("strands")
    done = world.run("compare", **langfuse.env)
    assert one_line(done, 0).startswith(
        "The spans of strands-docs and strands-expert do not go to this Langfuse"
    )


def test_a_raw_tree_is_folded_in_the_chat(offline):
    done = offline.run("parent", stdin="/raw on\n/raw on\nStrands hooks\nexit\nnever asked")
    assert re.search(r"enqueue_event ×\d\d", done.stdout)
    assert done.stdout.count("Langfuse:") == 1


def test_doctor_passes_a_good_set_up(llm):
    done = llm.run("doctor")
    assert done.returncode == 0, done.stdout
    assert [line.split()[:2] for line in done.stdout.splitlines()][:8] == [
        ["ok", name]
        for name in ("settings", "model", "child", "child", "serving", "database", "store", "export")
    ]
    assert re.search(r"httpx \S+ is patched for hop spans", done.stdout)
    assert f"/project/{PROJECT}" in done.stdout


def test_doctor_notices_a_child_that_was_started_without_the_langfuse_keys(world, offline):
    (child,) = world.children(HELD_AGENT, ONETREE_TOKEN="a-token")
    urls = f"{child.url},{offline.strands.url}"
    done = world.run("doctor", **offline.langfuse.env, ONETREE_AGENT_URLS=urls, ONETREE_TOKEN="a-token")
    assert done.returncode == 1
    assert [line for line in done.stdout.splitlines() if line[5:].startswith("child")] == [
        f"FAIL child    held-agent answers at {child.url}, but was started without the Langfuse keys. "
        "Restart the children, so that they read the keys.",
        f"ok   child    strands-expert answers at {offline.strands.url}.",
    ]
    assert http.get(f"{child.url}/export/ping").status_code == 401


def test_doctor_names_each_fault_and_its_remedy(world, langfuse, models):
    wrong = {"LANGFUSE_SECRET_KEY": "sk-lf-wrong", "OPENAI_API_KEY": "wrong", "ONETREE_MODLE": "x"}
    port = free_port()
    stranger = world.start(sys.executable, "-m", "http.server", "-b", "127.0.0.1", port, port=port).ready("/")
    urls = f"{stranger.url},http://127.0.0.1:{free_port()}"
    done = world.run("doctor", **langfuse.env | models.env() | wrong, ONETREE_AGENT_URLS=urls)
    faults = [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
    remedies = [
        "Did you mean ONETREE_MODEL?",
        "OPENAI_API_KEY",
        "is in use",
        "make run-children",
        "refused the keys",
    ]
    assert (done.returncode, done.stderr) == (2, "")
    for remedy, fault in zip(remedies, faults, strict=True):
        assert remedy in fault


def test_the_tests_reach_only_loopback(world):
    """The audit event is raised by hand, so nothing is tried even if the guard is gone."""
    probe = "import sys; sys.audit('socket.getaddrinfo', 'onetree.invalid', 80, 0, 0, 0)"
    assert "only loopback" in world.execute(sys.executable, "-c", probe).stderr
    with pytest.raises(PermissionError):
        exec(probe)
