"""Promoting a canary, and rolling back. Each takes effect with one rename of a folder."""

import logging
import time
from pathlib import Path

from zoo.errors import UserError, require
from zoo.exporting import deployment, layout, migration, model_config, publish

_log = logging.getLogger(__name__)


def promote(base: Path, force: bool = False) -> None:
    """Makes the canary the stable version, provided that it loads."""
    publish.prepare(base)
    canary, stable = layout.canary(base), model_config.current(base)
    if canary is None:
        raise UserError(f"{base} has no canary. Export one with --canary.")
    # A plain export may have overtaken the canary, and servers take the highest number.
    is_overtaken = int(layout.versions(base)[-1].name) >= int(canary.name)
    number = layout.next_number(base) if is_overtaken else int(canary.name)
    publish.check_policy(base, number)
    from zoo.exporting import verify

    verify.check_loads(canary)
    if stable and is_overtaken and not force:
        publish.check_successor(stable, canary)
    layout.note_promotion(base, number)
    migration.move_stable_label(base, canary.rename(base / str(number)))
    _report(base)


def roll_back(base: Path) -> None:
    """Withdraws the canary, or if there is none, undoes the last promotion."""
    migration.upgrade(base)
    *older, newest = layout.versions(base)
    if (withdrawn := layout.canary(base)) is None:
        require(
            older and layout.promoted(base) == int(newest.name),
            f"{base} has no canary and no promotion to undo. To return to an older version, "
            f"export that again, as in --model={(older or [newest])[-1]}.",
        )
        publish.check_policy(base, int(older[-1].name))
        withdrawn = newest
        if migration.move_stable_label(base, older[-1]):
            # TF Serving must see the label move before the version that it was on disappears.
            time.sleep(deployment.CONFIG_POLL_SECONDS + 1)
    _log.info("Withdrew %s to %s.", withdrawn, layout.move(withdrawn, base / layout.WITHDRAWN))
    _report(base)


def _report(base: Path) -> None:
    if (config := model_config.beside(base)).is_file():
        deployment.write_deployment(config.parent)
    _log.info("The stable version is %s.", model_config.current(base))
