"""Read the requests for `cure`: a column of them, or those in a log."""

from typing import Any

from ...detect.scan.requests import answered_requests
from ...errors import InputError
from ...progress import say
from ...report.wording import counted
from ...text.corpus import load_corpus
from ...text.files import typed_path


def read_requests(path: str, column: str | None, encoding: str) -> list[Any]:
    """A file that gives requests with their answers is a log. In any other, a request is a document of the corpus."""
    found, problem = [], None
    try:
        found = [] if column else list(answered_requests([typed_path(path)], encoding=encoding))
    except InputError as error:
        problem = error
    requests = [request.messages for request in found if request.messages]
    if requests:
        if left_out := len(found) - len(requests):
            say(f"Left out: {counted(left_out, 'request')} that cannot be sent again, as with images or calls.")
        return requests
    try:
        return list(load_corpus(path, column=column or "text", encoding=encoding))
    except InputError as error:
        if problem and str(problem) != str(error):
            raise InputError(f"{error} If it is a log: {problem}") from None
        raise
