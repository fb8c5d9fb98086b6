"""The model that ONETREE_MODEL names. Each provider's SDK is imported only when it is chosen."""

import mimetypes
import os
import re
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from strands.models import BedrockModel, Model
from strands.types.streaming import StreamEvent

from onetree.agents.failures import REMEDIES
from onetree.agents.models.endings import note_reason
from onetree.agents.models.watched import WatchedModel
from onetree.agents.offline import OfflineModel
from onetree.errors import UsageProblem
from onetree.settings import load_settings

MAX_TOKENS = 32_000
"""The default for one answer, thinking included. Bedrock reserves that much of the quota for each call."""

# From GPT-5.6 on, Chat Completions takes tools only with reasoning off, or not at all. The "pro", "codex"
# and "deep-research" models are not served there.
_NEEDS_RESPONSES = re.compile(
    r"\bgpt-(5\.([6-9]|\d\d)|[6-9])(?![\da-z])|\b(gpt-5[\d.]*|o\d)-pro\b|\bcodex\b|\bo\d\S*-deep-research",
    re.IGNORECASE,
)


def chosen_model() -> tuple[str, str]:
    """The provider and the model's id, once it is known that the provider's key is set."""
    provider, _, model_id = load_settings().model.partition(":")
    if provider == "anthropic":
        _require("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    if provider == "openai":
        _require("OPENAI_API_KEY", "OPENAI_BASE_URL")
    return provider, model_id


@cache
def load_model() -> Model:
    """Whichever agent uses it, a long wait or an answer that is cut short raises an error."""
    provider, model_id = chosen_model()
    if provider == "bedrock":
        return bedrock(model_id)
    if provider == "anthropic":
        return _anthropic(model_id)
    if provider == "openai":
        return _openai(model_id)
    return OfflineModel()


def needs_responses_api(model_id: str) -> bool:
    return bool(_NEEDS_RESPONSES.search(model_id))


def uses_responses_api(model_id: str) -> bool:
    api = load_settings().openai_api
    if api == "auto":
        return needs_responses_api(model_id)
    return api == "responses"


def output_limit(provider: str, model_id: str) -> int | None:
    """Tokens in one answer. None leaves it to the server, which may refuse a limit above its own."""
    chosen = load_settings().max_output_tokens
    if chosen:
        return chosen
    if provider == "openai":
        return None
    known = OfflineModel()  # Any Strands model can look up an id.
    known.update_config(model_id=model_id)
    largest = known.model_info.limits.max_output_tokens
    if largest:
        return min(largest, MAX_TOKENS)
    # Anthropic's API demands a limit.
    if provider == "anthropic":
        return MAX_TOKENS
    return None


def openai_key() -> str:
    """Local servers want no key, but the SDK insists."""
    return os.environ.get("OPENAI_API_KEY") or "none"


def _require(*names: str) -> None:
    if not any(os.environ.get(name) for name in names):
        raise UsageProblem(
            f"ONETREE_MODEL is {load_settings().model}, but {names[0]} is not set. Set {' or '.join(names)}."
        )


def _anthropic(model_id: str) -> Model:
    from anthropic import DefaultAsyncHttpxClient
    from strands.models.anthropic import AnthropicModel

    from onetree.agents.models.wire import http_options

    class Anthropic(WatchedModel, AnthropicModel):
        pass

    return Anthropic(
        client_args={"http_client": DefaultAsyncHttpxClient(**http_options()), "max_retries": 0},
        model_id=model_id,
        max_tokens=output_limit("anthropic", model_id) or MAX_TOKENS,
    )


def _openai(model_id: str) -> Model:
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient
    from strands.models.openai import OpenAIModel
    from strands.models.openai_responses import OpenAIResponsesModel

    from onetree.agents.models.wire import http_options

    class ChatCompletions(WatchedModel, OpenAIModel):
        pass

    class Responses(WatchedModel, OpenAIResponsesModel):
        pass

    # Strands looks an image's type up in `mimetypes`, which has WebP only from Python 3.13 on.
    mimetypes.add_type("image/webp", ".webp")

    # One client for all calls keeps its connections.
    http = DefaultAsyncHttpxClient(**http_options())
    client: Any = AsyncOpenAI(api_key=openai_key(), http_client=http, max_retries=0)
    limit = output_limit("openai", model_id)
    if uses_responses_api(model_id):
        return Responses(
            client=client, model_id=model_id, params={"max_output_tokens": limit} if limit else {}
        )
    return ChatCompletions(
        client, model_id=model_id, params={"max_completion_tokens": limit} if limit else {}
    )


def bedrock(model_id: str) -> BedrockModel:
    # boto3's own timeout comes just after ours, and frees the thread that reads a silent stream.
    config = Config(retries={"total_max_attempts": 1}, read_timeout=load_settings().model_timeout + 1)
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        if not os.environ.get("AWS_BEARER_TOKEN_BEDROCK") and session.get_credentials() is None:
            raise UsageProblem(
                "ONETREE_MODEL is bedrock, but there are no AWS credentials. "
                "Set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK, or run `aws configure`."
            )
        model = _Bedrock(boto_session=session, boto_client_config=config)
    except BotoCoreError as error:
        raise UsageProblem(f"The AWS set-up is not valid: {error}. {REMEDIES['bedrock']}") from error
    model_id = model_id or model.get_config()["model_id"]
    model.update_config(model_id=model_id, max_tokens=output_limit("bedrock", model_id))
    return model


class _StoppableBedrock(BedrockModel):
    """Strands reads Bedrock in a thread, which goes on reading, and billing, after its task is cancelled."""

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamEvent, None]:
        stop = kwargs["cancel_signal"] = threading.Event()
        try:
            async with aclosing(super().stream(*args, **kwargs)) as events:
                async for event in events:
                    if "messageStop" in event:
                        note_reason(event["messageStop"]["stopReason"])
                    yield event
        finally:
            stop.set()


class _Bedrock(WatchedModel, _StoppableBedrock):
    pass
