"""Which errors of a provider are tried again, under each runtime."""

import pytest

from tests.harness.client import words
from tests.harness.doubles import Double
from tests.harness.model_errors import anthropic, bedrock, in_stream, invalid, openai
from tests.harness.model_trial import RUNTIMES, trials
from tests.harness.models import Models

pytestmark = pytest.mark.slow

BILLING = "is out of credit, or has reached a spend limit"
TOO_LARGE = "The request is too large"
PER_MINUTE = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 30601."
MISLEADING = "Unknown tool rate_limit_exceeded: insufficient_quota, overloaded, too many requests"
FINAL = {
    "openai": [
        (openai(429, "insufficient_quota", "insufficient_quota", "You exceeded your quota."), BILLING),
        (openai(429, "insufficient_quota", "credit_balance_exhausted", "No credits remain."), BILLING),
        (openai(429, "rate_limit_error", "project_spend_limit_exceeded", "Limit reached."), BILLING),
        (openai(429, "tokens", "rate_limit_exceeded", PER_MINUTE), TOO_LARGE),
        (openai(413, "tokens", "rate_limit_exceeded", "Reduce your message size."), TOO_LARGE),
        (invalid("completions", MISLEADING), "Unknown tool"),
    ],
    "responses": [
        (openai(429, "insufficient_quota", "organization_usage_limit_exceeded", "Limit reached."), BILLING),
        (in_stream("responses", "insufficient_quota"), BILLING),
        (in_stream("responses", "invalid_prompt", MISLEADING), "Unknown tool"),
    ],
    "anthropic": [
        (anthropic(429, "rate_limit_error", "Limits reached.", "enforced_spend_limit_reached"), BILLING),
        (anthropic(402, "billing_error", "Check your payment details."), BILLING),
        (anthropic(400, "invalid_request_error", "Your credit balance is too low."), "credit balance"),
        (anthropic(413, "request_too_large", "Request exceeds the maximum size"), TOO_LARGE),
        (in_stream("anthropic", "invalid_request_error", MISLEADING), "Unknown tool"),
    ],
    "bedrock": [
        (bedrock(400, "ServiceQuotaExceededException", "Your request exceeds the quota."), "the quota"),
        (in_stream("bedrock", "validationException", MISLEADING), "Unknown tool"),
    ],
}
PASSING = {
    "openai": ["server_error", "rate_limit_exceeded", 502],
    "responses": ["server_error", "rate_limit_exceeded"],
    "anthropic": ["api_error", "overloaded_error"],
    "bedrock": [
        "internalServerException",
        "modelStreamErrorException",
        "serviceUnavailableException",
        "throttlingException",
    ],
}


class FailingModels(Models):
    """Sends its `errors` first, and then answers."""

    def answer(self, request):
        if not self.errors:
            return super().answer(request)
        error = self.errors.pop()
        if not isinstance(error, bytes):
            return request.reply(*error)
        kind = "application/vnd.amazon.eventstream" if "converse" in request.route else "text/event-stream"
        return request.reply(200, error, {"content-type": kind})


@pytest.fixture
def server():
    with FailingModels() as server:
        yield server


@pytest.fixture(params=RUNTIMES)
def trial(request, server, monkeypatch, tmp_path):
    with trials(server, monkeypatch, tmp_path) as start:
        yield start(request.param)


@pytest.mark.parametrize("api", FINAL)
def test_what_waiting_cannot_mend_fails_at_once_and_says_why(trial, server, api):
    trial.use(api)
    for error, reason in FINAL[api]:
        server.errors = [error]
        said = trial.ask("hooks")
        assert (reason in said, "throttled" in said, len(trial.requests)) == (True, False, 1), said


@pytest.mark.parametrize("api", PASSING)
def test_a_fault_inside_a_stream_is_tried_again(trial, server, api):
    trial.use(api)
    for code in PASSING[api]:
        server.errors = [in_stream(api, code)]
        assert (trial.ask("hooks"), len(trial.requests)) == (words(5).strip(), 2), code


@pytest.mark.parametrize(
    ("status", "code", "headers", "tries", "remedy"),
    [
        (429, "rate_limit_exceeded", {"retry-after": 900}, 1, "raise its quota"),
        (500, "server_error", {}, 3, "Check OPENAI_BASE_URL"),
        (400, "context_length_exceeded", {}, 1, "does not fit in the context window"),
        (400, "max_completion_tokens is too large", {}, 1, "Set ONETREE_MAX_OUTPUT_TOKENS"),
    ],
)
def test_a_lasting_error_is_repeated_only_while_that_can_help(trial, status, code, headers, tries, remedy):
    with Double(lambda r: r.reply(status, {"error": {"code": code, "message": code}}, headers)) as server:
        assert remedy in trial.use("openai", OPENAI_BASE_URL=server.url).ask("hooks")
    assert len(server.requests) == tries
