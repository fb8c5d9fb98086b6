"""Judges a failed model call by its HTTP status and the provider's error codes.

The SDKs and frameworks wrap these in classes of their own, and Strands picks its class by the error's text.
So the class is not trusted, and the facts are read from the whole chain of causes.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from onetree.retry_after import retry_after

# An error inside a stream comes under HTTP 200. These are the statuses that its codes have otherwise.
_STATUS_OF_CODE = {
    # OpenAI
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
    "service_unavailable_error": 503,
    # Anthropic
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
    # Bedrock
    "throttlingexception": 429,
    "modeltimeoutexception": 408,
    "internalserverexception": 500,
    "modelstreamerrorexception": 500,
    "serviceunavailableexception": 503,
}
_BILLING_CODES = re.compile(
    r"insufficient_quota|credit_balance_\w+|billing_\w+|\w*(spend|usage)_limit_(reached|exceeded)"
)
# Each SDK and HTTP library has its own classes for a broken connection, with no common base.
_BROKEN_CLASSES = re.compile(r"Connect|Timeout|Protocol|ReadError|ResponseStreaming")


@dataclass
class ModelError:
    status: int = 0
    """0 if neither HTTP nor a code gives one."""
    codes: set[str] = field(default_factory=set)
    message: str = ""
    retry_after: float = 0
    is_broken: bool = False

    @classmethod
    def read(cls, error: BaseException, code_in_stream: str | None) -> Self:
        found = cls()
        found.is_broken = any(_BROKEN_CLASSES.search(kind.__name__) for kind in type(error).__mro__)
        found._add_codes(code_in_stream)
        cause: BaseException | None = error
        while cause:
            found._add_response(getattr(cause, "response", None))
            found._add_body(getattr(cause, "body", None))
            cause = cause.__cause__
        if not found.status:
            found.status = max((_STATUS_OF_CODE.get(code, 0) for code in found.codes), default=0)
        return found

    @property
    def is_billing(self) -> bool:
        """The account is out of credit, or has reached a spend limit. Anthropic and OpenAI send 429."""
        return self.status == 402 or any(_BILLING_CODES.fullmatch(code) for code in self.codes)

    @property
    def is_too_large(self) -> bool:
        # OpenAI gives a request that exceeds the whole limit for a minute the status and the code of
        # throttling. Only the start of its message differs.
        return self.status == 413 or (self.status == 429 and self.message.startswith("Request too large"))

    @property
    def is_busy(self) -> bool:
        return self.status in (429, 503, 529)

    @property
    def is_fault(self) -> bool:
        """Whether the server or the way to it failed, and not the request."""
        if self.status:
            return self.status >= 500 or self.status in (408, 409)
        return self.is_broken

    def _add_response(self, response: Any) -> None:
        if response is None:
            return
        if isinstance(response, dict):  # boto3
            about = response.get("ResponseMetadata", {})
            self._add_status(about.get("HTTPStatusCode"))
            self._add_codes(response.get("Error", {}).get("Code"))
            headers = about.get("HTTPHeaders", {})
        else:
            self._add_status(response.status_code)
            headers = response.headers
        self.retry_after = retry_after(headers.get("retry-after")) or self.retry_after

    def _add_body(self, body: Any) -> None:
        """OpenAI's SDK gives the error object, and Anthropic's the object around it."""
        if not isinstance(body, dict):
            return
        self._add_body(body.get("error"))
        self._add_body(body.get("details"))
        self._add_codes(body.get("type"), body.get("code"), body.get("error_code"))
        # Compatible servers, such as vLLM, give the status as the code.
        self._add_status(body.get("code"))
        self.message = self.message or str(body.get("message") or "")

    def _add_status(self, status: object) -> None:
        if not self.status and isinstance(status, int) and 400 <= status < 600:
            self.status = status

    def _add_codes(self, *codes: object) -> None:
        self.codes.update(code.lower() for code in codes if isinstance(code, str))
