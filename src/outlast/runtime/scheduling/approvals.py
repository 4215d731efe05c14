"""Notices a tool call that a person has approved, or is being asked about, and that is not made.

Every integration asks for a tool's approval just before it calls that tool, and only if it can
call it. So when new code has lost the tool, replay gets the model's reply and never asks for the
approval. The run must then neither ask the model again, nor send an effect, nor come to rest.
"""

from collections.abc import Iterable, Sequence

from outlast.state.call import Call
from outlast.state.conversation import MODEL_TURN
from outlast.state.data import thaw
from outlast.state.history import History
from outlast.state.questions import is_tool_approval


class UnaskedApprovals:
    """The approvals of tool calls that have yet to be made, and that replay has not asked for."""

    def __init__(self, history: History) -> None:
        self._replies: dict[Call, list[Call]] = {}
        """For each approval, the models' replies that may have led to it."""
        self._due: set[Call] = set()
        """The approvals that have had one of their replies asked for."""
        calls = history.calls.values()
        made = (call.number for call in reversed(calls) if call.role not in ("query", "wait"))
        latest_made = next(made, 0)
        latest_replies: dict[tuple[Call | None, str], Call] = {}
        for call in calls:
            if call.result and call.result.type == MODEL_TURN:
                latest_replies[call.parent, call.name] = call
            elif _is_outstanding(call, latest_made) and (
                replies := _replies_behind(call, latest_replies.values())
            ):
                self._replies[call] = replies

    def __bool__(self) -> bool:
        return bool(self._replies)

    def __contains__(self, call: Call) -> bool:
        return call in self._replies

    def note_asked(self, call: Call) -> bool:
        """Returns whether this has taken any approval out of `missed`."""
        before = set(self._due)
        for approval, replies in [*self._replies.items()]:
            if call in replies:
                self._due.add(approval)
            elif call is approval or call in approval.ancestors():
                # A step around it may not start now, as before a retry. Only its own replies count.
                self._replies[approval] = [reply for reply in replies if call in reply.ancestors()]
                self._due.discard(approval)
        self._replies = {approval: rest for approval, rest in self._replies.items() if rest}
        return bool(before - self._due)

    def inside(self, call: Call) -> list[Call]:
        """The approvals that were asked for inside this call."""
        return [approval for approval in self._replies if call in approval.ancestors()]

    def missed(self) -> list[Call]:
        """The approvals that replay should be about to ask for, oldest first."""
        return [approval for approval in self._replies if approval in self._due]


def _replies_behind(approval: Call, latest: Iterable[Call]) -> list[Call]:
    """Of each agent's latest reply, those that may have asked for the tool call being approved.

    A sub-agent's approval is lost with the tool that runs the sub-agent, so its caller counts too.
    """
    around = [*approval.ancestors()]
    replies = sorted((r for r in latest if r.parent in (None, *around)), key=lambda r: r.number)
    # A provider's own tools are not among those that a reply is known to have asked for.
    replies = [*filter(_tools_asked, replies[:-1]), *replies[-1:]]
    # A tool that is a step may ask in words of its own.
    in_tool = any(
        c.parent is r.parent and c.name in _tools_asked(r) for c in around for r in replies
    )
    return replies if in_tool or is_tool_approval(approval) else []


def _tools_asked(reply: Call) -> Sequence[str]:
    return reply.result.expects.names if reply.result and reply.result.expects else ()


def _is_outstanding(call: Call, latest_made: int) -> bool:
    """Whether this is an approval, not denied, with no sign that it has been acted on."""
    if call.name != "approval" or not call.question:
        return False
    if call.accepted or any(outer.record for outer in call.ancestors()):
        return False
    if call.record and (call.failed or call.record.seq < latest_made):
        return False
    answer = call.result or call.resolution
    return answer is None or bool(thaw(answer.value))
