"""What an uplift report shows, in plain sentences."""

import math
import re

from zoo.core.types import Json
from zoo.evaluation.report import decimals_of, interval


def experiment_sentences(report: Json) -> list[str]:
    """Returns the A/B result on all rows: the control's outcome, and each arm's lift over it."""
    experiment = report["experiment"]
    control, *others = experiment["arms"]
    adjusted = "" if experiment["plain"] else ", adjusted for who got which offer"
    lines = [
        f"On all {experiment['rows']:,} customers{adjusted}, the mean of "
        f"'{experiment['outcome']}' is {in_units(control['outcome'], experiment['binary'])} with "
        f"'{control['arm']}'."
    ]
    for arm in others:
        lift = in_units(arm["lift"], experiment["binary"], "+")
        relative = f" ({percent(arm['relative_lift'], '+')})" if arm["relative_lift"] else ""
        lines.append(f"'{arm['arm']}' changes it by {lift}{relative}.")
    return lines


def recommendation(report: Json, policy: Json, single: Json, tested: bool) -> list[str]:
    """Returns what to do in one sentence, followed by any that the reader must not miss.

    Args:
        report: The report with its findings.
        policy: The share of the rows to which `solve` gives each arm.
        single: The same for the best single arm.
        tested: Whether the lead on the validation rows was measured at these prices.
    """
    if report["uncovered"]:
        return ["Test the model's choices in a randomised experiment before you rely on them."]
    scored, offers = report["rows"][0], report["arms"][1:]
    lead, whom = scored["against_best_rule"], _whom(report["best_single_arm"], _treated(report))
    rival = f"giving {whom}" if whom else "treating nobody"
    given = _listed([f"'{arm}' to {_share(policy[arm])}" for arm in offers if policy[arm]])
    plan = f"gives {given or 'nothing to any'} of the customers"
    leads = [lead, report["validation_lead"]] if tested else [lead]
    leans = sum(each["mean"] / each["margin"] ** 2 for each in leads if each["margin"]) > 0
    if report["targeting_wins"]:
        lines = [
            f"Target with the model, which {plan}: that gains {precisely(lead)} a customer "
            f"more than {rival}."
        ]
    elif report["targets"] and leans and scored["score"]["mean"] > 0:
        lines = [
            f"Target with the model, which {plan}: that is likely, but not proven, to gain more "
            f"than {rival}."
        ]
    else:
        best = max(offers, key=single.__getitem__)
        if whom := _whom(best, single[best]):
            lines = [f"Give {whom}, since no way of targeting was found to do better."]
        else:
            lines = ["Treat nobody, since no offer was found to pay, for everyone or for a group."]
        if policy != single:
            lines.append(
                f"To do so, pass --method=best_arm to `solve`. The model itself follows its own "
                f"estimates, and {plan}."
            )
    return [*lines, *(_on_guardrail(*pair) for pair in report["guardrails"].items())]


def sentences(report: Json, by_row_number: bool) -> list[str]:
    """Returns the verdict on targeting, then sentences on the gain and the spend."""
    policy = report["rows"][0]
    gain = policy["score"]
    comparison = "more than" if gain["mean"] > 0 else "less than"
    if abs(gain["mean"]) <= (gain["margin"] or math.inf):
        comparison = "not clearly different from"
    lines = [_on_targeting(report)]
    if any(gain.values()) and not report["uncovered"]:
        lines.append(
            f"The policy's net gain of {interval(gain, decimals_of(report))} a customer is "
            f"{comparison} that of treating nobody."
        )
    # Pooled runs have no details.
    if any(report["costs"]) and policy["details"].get("treated"):
        budget = report["budget_per_row"]
        of_budget = "" if budget is None else f", of a budget of {budget:g}"
        lines.append(f"It spends {policy['details']['spend']:.4g} a customer{of_budget}.")
        if by_row_number:
            lines.append(
                "Many customers look alike. `solve` gives a share of them the offer, but the "
                "export's default signature must treat equal ones equally, and spends "
                f"{_details(report, 'export')['spend']:.4g}. Call `with_ticket` instead."
            )
    return lines


def on_deployed(report: Json) -> list[str]:
    """Says what the policy in the last log earned, and whether the model would earn more."""
    if not report["deployed"]:
        return []
    log, lead = report["deployed"][-1], report["against_deployed"]
    lines = [
        f"In {log['file']}, the deployed policy earned {precisely(log['against_nobody'], '+')} a "
        f"customer against treating nobody, and {precisely(log['against_best_arm'], '+')} against "
        f"the single offer that did best in that log, '{log['best_single_arm']}'."
    ]
    if lead:
        finding = {"better": "earn more", "worse": "earn less", "level": "not clearly earn more"}
        lines.append(
            f"With as much exploration, this model would {finding[lead['verdict']]} than the "
            f"deployed policy: {precisely(lead, '+')} a customer."
        )
    return lines


def on_drift(report: Json) -> list[str]:
    return [
        "'{feature}' has drifted since training: its {what} was {before}, and is {now}.".format(**x)
        for x in report["drift"]
    ]


def remarks(report: Json, grouped: bool) -> list[str]:
    """Returns what is worth knowing, but changes no decision."""
    lines = []
    if report["budget_per_row"] is not None:
        lines.append(
            "`solve` keeps to the budget on any table. A server sees one customer at a time, so it "
            "does so only on average, and only for customers like those in the experiment."
        )
    if not report["drift"]:
        lines.append("No feature has drifted since training.")
    if report["refitted"]:
        lines.append(
            "These gains were measured on customers that the model had not seen. The model that "
            "you use was then fitted on all of them, which usually gains a little more."
        )
    groups = ", counting each group once" if grouped else ""
    return lines if report["uncovered"] else [*lines, f"±: 95% interval{groups}."]


def precisely(found: Json, sign: str = "") -> str:
    """Formats an estimate with enough decimals to show two digits of its margin."""
    size = found["margin"] or abs(found["mean"]) / 10
    return interval(found, max(0, 1 - math.floor(math.log10(size))), sign) if size else "0"


def in_total(found: Json, customers: int) -> str:
    """Formats an amount per customer as the total for so many."""
    total = {key: found[key] and found[key] * customers for key in ("mean", "margin")}
    return re.sub(r"(?<![.\d])\d{4,}", lambda whole: f"{int(whole[0]):,}", precisely(total))


def percent(found: Json, sign: str = "", unit: str = "%") -> str:
    margin = found["margin"] and 100 * found["margin"]
    return precisely({"mean": 100 * found["mean"], "margin": margin}, sign) + unit


def in_units(found: Json, binary: bool, sign: str = "") -> str:
    """Formats an outcome, or with a sign a change in it. Rates are shown as percentages."""
    return percent(found, sign, " points" if sign else "%") if binary else precisely(found, sign)


def _on_targeting(report: Json) -> str:
    if uncovered := report["uncovered"]:
        arm = max(uncovered, key=uncovered.get)
        return (
            f"The offers overlap too little for an honest interval, so none is given: about "
            f"{uncovered[arm]:.0%} of the customers are unlike any that got '{arm}'. Their gains "
            "are extrapolated, so every figure here may be off by an unknown amount."
        )
    lead = report["rows"][0]["against_best_rule"]
    against = f"the best single offer, '{report['best_single_arm']}',"
    if report["targeting_wins"]:
        return f"Targeting beats {against} by {precisely(lead, '+')} a customer."
    validated = precisely(report["validation_lead"], "+")
    if report["falls_back"]:
        return (
            f"The policy falls back to {against} because it may target only on significant "
            f"evidence. In validation, targeting led by {validated} a customer."
        )
    if not report["targets"]:
        return f"On the held-out customers, the policy chose just as {against} does."
    finding = "did worse than" if lead["verdict"] == "worse" else "was not clearly better than"
    return f"On the held-out customers, targeting {finding} {against} at {precisely(lead, '+')}."


def _on_guardrail(name: str, guardrail: Json) -> str:
    if not (change := guardrail["policy"]):
        return (
            f"Too few customers have the guardrail '{name}' to measure the policy's effect on it."
        )
    amount = in_units(change, guardrail["binary"], "+")
    if abs(change["mean"]) <= (change["margin"] or math.inf):
        return f"The policy has no clear effect on the guardrail '{name}' ({amount})."
    direction = "raises" if change["mean"] > 0 else "lowers"
    return f"The policy {direction} the guardrail '{name}': {amount} against treating nobody."


def _treated(report: Json) -> float:
    return float(_details(report, report["best_rule"])["treated"])


def _whom(arm: str, treated: float) -> str:
    """Says who gets the best single arm, or nothing if nobody is treated."""
    share = f"a random {_share(treated)} within the budget" if treated < 1 else "everyone"
    return f"'{arm}' to {share}" if treated else ""


def _share(share: float) -> str:
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"


def _listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def _details(report: Json, method: str) -> Json:
    return next(row["details"] for row in report["rows"] if row["method"] == method)
