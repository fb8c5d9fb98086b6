"""An answer and what its trace says of it, as `--json` prints it."""

import json
from dataclasses import asdict, dataclass

from onetree.agents.chat.parent import ChatTurn, Parent
from onetree.analysis import summary
from onetree.analysis.calls import is_whole


@dataclass
class Report:
    question: str
    answer: str
    state: str
    agents: list[str]
    tokens: int | None
    """None if the store does not hold the whole trace, since a part would be taken for the total."""
    trace_id: str | None
    session_id: str
    url: str | None

    def as_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)


async def report_on(parent: Parent, answer: ChatTurn, timeout: float = 0.6) -> Report:
    tree = await parent.tree(answer, timeout)
    links = await parent.links(answer)
    whole = is_whole(tree)
    return Report(
        question=answer.question,
        answer=answer.said,
        # The trace also shows what the parent cannot see, such as a child's tool that failed.
        state=summary.state(tree) if whole and answer.state == "ok" else answer.state,
        agents=sorted(answer.agents),
        tokens=tree.tokens if whole else None,
        trace_id=answer.trace_id,
        session_id=answer.session_id,
        url=links.trace if links else None,
    )
