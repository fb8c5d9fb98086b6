"""Which children run, and on which ports."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from onetree.agents import app_files
from onetree.errors import UsageProblem
from onetree.urls import is_loopback, origin

EXPERTS = ("strands", "langchain")
FIRST_PORT = 9001


def find_child(name: str) -> str | Path:
    """What `app_files.load` takes for a child. NAME stands for the file `child_agent_NAME.py`."""
    short = name.strip().lower()
    if short in EXPERTS:
        return f"child_agent_{short}"
    named = [folder / f"child_agent_{short}.py" for folder in (Path(), app_files.SHIPPED)]
    for file in [Path(name).expanduser()] if name.endswith(".py") else named:
        if file.is_file():
            return file
    raise UsageProblem(
        f"There is no child called {name}. "
        "Use strands, langchain, the path of a .py file, or the NAME of a child_agent_NAME.py."
    )


def choose(names: Sequence[str]) -> list[str]:
    """Each child once, in the form that `onetree child` takes."""
    chosen: dict[Path, str] = {}
    for found in map(find_child, names):
        if isinstance(found, Path):
            chosen.setdefault(found.resolve(), str(found.absolute()))
        else:
            chosen.setdefault(app_files.path_of(found).resolve(), label(found))
    return list(chosen.values())


def label(child: str) -> str:
    return Path(child).stem.removeprefix("child_agent_")


def own_port(url: str) -> int | None:
    """Where a child must listen to be found at `url`. None if that is a proxy or another machine."""
    scheme, host, port = origin(url)
    if scheme == "http" and is_loopback(host) and not urlsplit(url).path.strip("/"):
        return port
    return None


def ports_for(children: int, urls: Sequence[str]) -> list[int]:
    """The ports where the parent will look, in order. A child that is left over gets a default port."""
    places = [own_port(url) for url in urls]
    local = list(dict.fromkeys(filter(None, places)))
    if len(local) >= children:
        return local[:children]
    ports: list[int] = []
    for number in range(children):
        if number < len(places):
            place = places[number]
        else:
            place = None
        spare = (port for port in count(FIRST_PORT + number) if port not in (*local, *ports))
        ports.append(place if place and place not in ports else next(spare))
    return ports
