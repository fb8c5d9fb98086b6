"""The model that ONETREE_MODEL names. Each provider's SDK is imported only when it is chosen."""

import os
import threading
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError
from strands.models import BedrockModel, Model
from strands.types.streaming import StreamEvent

from onetree.agents.failures import REMEDIES
from onetree.agents.models.offline import OfflineModel
from onetree.errors import UsageProblem
from onetree.settings import load_settings

MAX_TOKENS = 4096
"""Of an answer from Anthropic, whose API demands a limit."""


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
    provider, model_id = chosen_model()
    if provider == "bedrock":
        return bedrock(model_id)
    if provider == "anthropic":
        from strands.models.anthropic import AnthropicModel

        return AnthropicModel(model_id=model_id, max_tokens=MAX_TOKENS)
    if provider == "openai":
        from openai import AsyncOpenAI
        from strands.models.openai import OpenAIModel

        # One client for all calls keeps its connections.
        return OpenAIModel(AsyncOpenAI(api_key=openai_key()), model_id=model_id)
    return OfflineModel()


def openai_key() -> str:
    """Local servers want no key, but the SDK insists."""
    return os.environ.get("OPENAI_API_KEY", "none")


def _require(*names: str) -> None:
    if not any(os.environ.get(name) for name in names):
        raise UsageProblem(
            f"ONETREE_MODEL is {load_settings().model}, but {names[0]} is not set. Set {' or '.join(names)}."
        )


def bedrock(model_id: str) -> BedrockModel:
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        if not os.environ.get("AWS_BEARER_TOKEN_BEDROCK") and session.get_credentials() is None:
            raise UsageProblem(
                "ONETREE_MODEL is bedrock, but there are no AWS credentials. "
                "Set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK, or run `aws configure`."
            )
        model = _StoppableBedrock(boto_session=session)
    except BotoCoreError as error:
        raise UsageProblem(f"The AWS set-up is not valid: {error}. {REMEDIES['bedrock']}") from error
    if model_id:
        model.update_config(model_id=model_id)
    return model


class _StoppableBedrock(BedrockModel):
    """Strands reads Bedrock in a thread, which goes on reading, and billing, after its task is cancelled."""

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamEvent, None]:
        stop = kwargs["cancel_signal"] = threading.Event()
        try:
            async for event in super().stream(*args, **kwargs):
                yield event
        finally:
            stop.set()
