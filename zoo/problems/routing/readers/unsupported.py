"""Constraints that inputs often state, and that are refused because no solver honours them."""

import re
from collections.abc import Iterable

from zoo.errors import UserError

_KINDS = {
    "pickups and deliveries are": r"pick.?up|deliver|shipment|backhaul",
    "breaks are": r"(?<![a-z])breaks?(?![a-z])",
    "several windows for one task are": r"windows$",
}


def refusal(name: str) -> str | None:
    """Completes the sentence "The input has ...", if `name` is that of such a constraint."""
    for kind, pattern in _KINDS.items():
        if re.search(pattern, name.lower()):
            return f"'{name[:40]}', but {kind} not supported. Remove it to plan without."
    return None


def refuse(names: Iterable[str]) -> None:
    """Raises `UserError` if any of a file's keywords, sections or columns is such a constraint."""
    for complaint in filter(None, map(refusal, names)):
        raise UserError(f"the input has {complaint}")
