"""What an uplift report shows, in plain sentences."""

import math

from zoo.core.types import Json
from zoo.evaluation.report import decimals_of, interval


def sentences(report: Json, by_row_number: bool, grouped: bool) -> list[str]:
    """Returns the verdict on targeting, then sentences on the gain, the spend and the intervals."""
    policy = report["rows"][0]
    gain = policy["score"]
    comparison = "more than" if gain["mean"] > 0 else "less than"
    if abs(gain["mean"]) <= (gain["margin"] or math.inf):
        comparison = "not clearly different from"
    lines = [
        _on_targeting(report),
        f"Its net gain of {interval(gain, decimals_of(report))} a row is {comparison} that of "
        "treating nobody.",
    ]
    # Pooled runs have no details.
    if any(report["costs"]) and policy["details"]:
        budget = report["budget_per_row"]
        of_budget = "" if budget is None else f", of a budget of {budget:g}"
        lines.append(f"It spends {policy['details']['spend']:.4g} a row{of_budget}.")
        if by_row_number:
            lines.append(
                "Many rows look alike. `solve` gives a share of them the offer, but the export's "
                "default signature must treat equal rows equally, and spends "
                f"{_details(report, 'export')['spend']:.4g}. Call `with_ticket` instead."
            )
    groups = ", counting each group once" if grouped else ""
    return [*lines, f"±: 95% interval of the doubly robust estimate{groups}."]


def _on_targeting(report: Json) -> str:
    lead = _precisely(report["rows"][0]["against_best_rule"])
    validated = _precisely(report["validation_lead"])
    treated = _details(report, report["best_rule"])["treated"]
    share = f"the {treated:.0%} that the budget allows, by lot" if 0 < treated < 1 else "everyone"
    single = f"'{report['best_single_arm']}' for {share}"
    if report["targeting_wins"]:
        return f"Targeting beats the best single arm ({single}) by {lead} a row."
    if report["targets"]:
        return (
            f"The policy targets, since that led on the validation rows ({validated} a row), but "
            f"these rows do not confirm a lead over the best single arm ({single}): {lead}."
        )
    return (
        "The data cannot support targeting: against the best single arm, it made "
        f"{validated} a row on the validation rows. The policy falls back to that arm: {single}."
    )


def _details(report: Json, method: str) -> Json:
    return next(row["details"] for row in report["rows"] if row["method"] == method)


def _precisely(found: Json) -> str:
    """Formats an estimate with enough decimals to show two digits of its margin."""
    size = found["margin"] or abs(found["mean"])
    return interval(found, max(0, 1 - math.floor(math.log10(size))) if size else 0, "+")
