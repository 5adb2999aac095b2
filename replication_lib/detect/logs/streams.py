"""Notice a log of streamed pieces, in which no loop could be seen."""

from collections.abc import Sequence
from typing import Any

from ...text.records import STREAM_PIECE
from .names import UnreadableError
from .turns import Turn

_LONGEST_PIECE = 100  # bytes. A longer text that is marked as unfinished is a response that the server gave up on.
_FALSE = (False, "false", "False", "FALSE")


def refuse_piece(node: dict[str, Any]) -> None:
    """Refuse an object that can only be a piece."""
    kind = node.get("type") or node.get("object")
    named = isinstance(kind, str) and kind.endswith(("_delta", ".delta", "completion.chunk", "message_start"))
    holds = isinstance(node.get("delta"), dict) and not node.get("message")
    token = isinstance(node.get("token"), dict) and "generated_text" in node
    if named or token or (holds and not node.get("text")):
        raise UnreadableError(STREAM_PIECE)


class PieceWatch:
    """Refuse pieces that look like whole responses, and show themselves only by coming one after another."""

    def __init__(self) -> None:
        self._unfinished = 0
        self._id: Any = None

    def see(self, fields: dict[str, Any], turns: Sequence[Turn]) -> None:
        says_so = fields.get("done") in _FALSE or fields.get("stop") in _FALSE
        choices = fields.get("choices") or fields.get("candidates")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else None
        if not (says_so or choice or self._unfinished):
            return
        size = sum(len((turn.reasoning + turn.answer).encode()) + len(turn.calls) for turn in turns)
        if choice:
            is_stream = self._continues(fields, choice)
        else:
            closes = self._unfinished and not size and not says_so and "done" in fields
            self._unfinished = self._unfinished + bool(size) if says_so and size < _LONGEST_PIECE else 0
            is_stream = bool(closes) or self._unfinished > 1
        if is_stream:
            raise UnreadableError(STREAM_PIECE)

    def _continues(self, fields: dict[str, Any], choice: dict[str, Any]) -> bool:
        """Pieces share their response's id, and only the last has a finish reason."""
        own_id = fields.get("responseId") or fields.get("id")
        before = self._unfinished if own_id == self._id else 0
        finished = choice.get("finish_reason") or choice.get("finishReason")
        expects_one = "finish_reason" in choice or "candidates" in fields
        self._unfinished, self._id = (before + 1 if expects_one and not finished else 0), own_id
        return before >= 1 if own_id else before >= 2 and bool(finished)
