"""The states of a task. onetree spells them as A2A 1.0 does."""

UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
SUBMITTED = "TASK_STATE_SUBMITTED"
WORKING = "TASK_STATE_WORKING"
COMPLETED = "TASK_STATE_COMPLETED"
FAILED = "TASK_STATE_FAILED"
CANCELED = "TASK_STATE_CANCELED"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
REJECTED = "TASK_STATE_REJECTED"
AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

ALL = (UNSPECIFIED, SUBMITTED, WORKING, COMPLETED, FAILED, CANCELED, INPUT_REQUIRED, REJECTED, AUTH_REQUIRED)
"""In the order of their numbers in protobuf."""

RUNNING = frozenset({SUBMITTED, WORKING})
WAITING = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})
FAILURES = frozenset({FAILED, REJECTED})
ENDED = frozenset({COMPLETED, CANCELED, *FAILURES})

_OTHER_SPELLINGS = {"UNKNOWN": "UNSPECIFIED", "CANCELLED": "CANCELED"}


def read_state(given: object) -> str:
    """The state that "input-required", "TASK_STATE_INPUT_REQUIRED" or protobuf's number stands for."""
    if type(given) is int and 0 <= given < len(ALL):
        return ALL[given]
    name = str(given).upper().replace("-", "_").removeprefix("TASK_STATE_")
    return f"TASK_STATE_{_OTHER_SPELLINGS.get(name, name)}"


def in_0_3(state: str) -> str:
    """A state as 0.3 spells it, such as "input-required"."""
    if state == UNSPECIFIED:
        return "unknown"
    return state.removeprefix("TASK_STATE_").lower().replace("_", "-")
