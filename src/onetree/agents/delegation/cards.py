"""Fetches an agent's card, of A2A 0.3 or 1.0, and reads what it can of it."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from urllib.parse import urlsplit

import httpx

from onetree.agents.delegation.connection import read_body, reason_of, respond
from onetree.agents.translation.interfaces import choose_interface
from onetree.errors import Problem
from onetree.tracing.a2a_wire.cards import CARD_PATHS, Interface
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.responses import json_object
from onetree.tracing.a2a_wire.sse import TooLarge

_MAX_BYTES = 1 << 20
_MAX_NAME = 100
_MAX_DESCRIPTION = 1000
_MAX_TAGS = 1000
_MAX_SKILLS = 6000
"""Characters that the model is told: of a name, of any description, of a skill's tags, and of all skills."""
_FIELDS = {"name", "url", "supportedInterfaces", "capabilities", "skills"}
"""An object with two of these is taken for a card."""


class NoCard(Problem):
    """Something answers at the address, but it is no agent."""


class Absent(Problem):
    def __init__(self, *urls: str) -> None:
        super().__init__(
            f"No agent answers at {' or '.join(urls)}. Run `make run-children`, or check ONETREE_AGENT_URLS."
        )
        self.urls = urls


def in_brief(problems: Sequence[object]) -> str:
    """The problems among `problems`, with all absent agents in one sentence."""
    absent = [url for each in problems if isinstance(each, Absent) for url in each.urls]
    others = [each for each in problems if isinstance(each, Problem) and not isinstance(each, Absent)]
    return " ".join(map(str, [Absent(*absent), *others] if absent else others))


@dataclass(frozen=True)
class Card:
    """Any field may be missing, or of the wrong type."""

    address: str
    """The configured one, where the card was found."""
    fields: dict[str, Any]
    """As the agent sent them."""
    interface: Interface

    @property
    def name(self) -> str:
        return _words(self.fields.get("name"), _MAX_NAME) or self.address

    @property
    def description(self) -> str:
        return _words(self.fields.get("description"), _MAX_DESCRIPTION)

    @property
    def streaming(self) -> bool:
        capabilities = self.fields.get("capabilities")
        return isinstance(capabilities, dict) and bool(capabilities.get("streaming"))

    def for_model(self) -> dict[str, Any]:
        skills = [
            {
                "description": _words(skill.get("description") or skill.get("name"), _MAX_DESCRIPTION),
                "tags": _first_of(
                    [tag for tag in _list(skill.get("tags")) if isinstance(tag, str)], _MAX_TAGS
                ),
            }
            for skill in _list(self.fields.get("skills"))
            if isinstance(skill, dict)
        ]
        shown = _first_of(skills, _MAX_SKILLS)
        told = {"name": self.name, "url": self.address, "description": self.description, "skills": shown}
        if len(shown) == len(skills):
            return told
        return {**told, "more_skills": len(skills) - len(shown)}


async def fetch_card(http: httpx.AsyncClient, address: str, timeout: float) -> Card:
    """Try the current path and then the older one. A gateway may refuse a path that it does not know."""
    base = urlsplit(address)
    reasons = list[Exception]()
    try:
        async with asyncio.timeout(timeout):
            for path in CARD_PATHS:
                url = base._replace(path=base.path.rstrip("/") + path).geturl()
                try:
                    async with respond(http, "GET", url, busy_timeout=timeout / 2) as response:
                        fields = json_object(await read_body(response, _MAX_BYTES))
                except (
                    CallError,
                    TooLarge,
                    httpx.DecodingError,
                    httpx.TooManyRedirects,
                ) as error:
                    reasons.append(error)
                else:
                    if len(_FIELDS & fields.keys()) > 1:
                        return Card(address, fields, choose_interface(fields, address))
    except TimeoutError as error:
        raise Problem(
            f"{address} did not send its agent card within {timeout:g} s. "
            "It may be starting or overloaded: try again."
        ) from error
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Problem(
                f"The certificate of {address} is not trusted. Name its authority in SSL_CERT_FILE."
            ) from error
        raise Absent(address) from error
    raise _why_not(address, reasons)


def _why_not(address: str, reasons: Sequence[Exception]) -> Problem:
    for reason in reasons:
        said = reason_of(reason)
        match reason:
            case CallError(status=401 | 403):
                return Problem(
                    f"{address} refused the token for its agent card ({said}). Check ONETREE_TOKEN."
                )
            case CallError(status=int(status)) if status < 400:
                return Problem(f"{address} did not send its agent card. {said}. Check ONETREE_AGENT_URLS.")
            case CallError(status=int(status)) if status not in (404, 405, 501):
                return Problem(
                    f"{address} did not send its agent card: HTTP {status}, {said}. Look at its log."
                )
            case TooLarge():
                return Problem(f"The agent card of {address} is too large. {reason} Shorten it.")
    if urlsplit(address).path.endswith(CARD_PATHS):
        return Problem(
            f"{address} is the address of a card. In ONETREE_AGENT_URLS, end it before /.well-known."
        )
    return NoCard(f"{address} has no A2A agent card. Check ONETREE_AGENT_URLS.")


def _words(value: object, limit: int) -> str:
    if isinstance(value, str):
        text = " ".join(value.split())
    else:
        text = ""
    if len(text) <= limit:
        return text
    return f"{text[: limit - 1]}…"


def _list(value: object) -> list[Any]:
    if not isinstance(value, list):
        return []
    return value


def _first_of(items: list[Any], limit: int) -> list[Any]:
    """As many as fit in `limit` characters of JSON."""
    sizes = accumulate(len(json.dumps(item, ensure_ascii=False)) + 2 for item in items)
    return items[: sum(size <= limit for size in sizes)]
