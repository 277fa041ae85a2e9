"""What `explain` shows of a decision."""

from urllib.parse import unquote_plus

from holdshort.contracts.explanation import Ruling
from holdshort.contracts.visibility import HIDDEN
from holdshort.loader.core.decision import Decision
from holdshort.loader.core.effects import new_query
from holdshort.loader.core.request import ClientRequest


def ruling_of(decision: Decision, request: ClientRequest, bundle: str) -> Ruling:
    """Every value that is set for the backend is hidden, as any may be a credential.

    Raises what `new_query` does.
    """
    if not decision.allowed or request.options.serve_response:
        status = None if decision.allowed else decision.status or 403
        return Ruling(decision.allowed, status, decision.body, decision.headers, bundle=bundle)
    headers = [(name, HIDDEN) for name, _ in decision.headers]
    if query := new_query(decision, request.target):
        names = {name for name, _ in decision.query_to_set}
        query = "&".join(_hidden_if_among(names, one) for one in query.split("&"))
    return Ruling(True, headers=headers, query=query, bundle=bundle)


def _hidden_if_among(names: set[str], parameter: str) -> str:
    name = parameter.partition("=")[0]
    return f"{name}={HIDDEN}" if unquote_plus(name) in names else parameter
