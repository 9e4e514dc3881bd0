"""Putting a configuration into gin's global state for a moment, with plain errors."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Sequence

import gin

# These modules register the parts that every gin file may name.
from zoo.algorithms import (
    actor_critic,  # noqa: F401
    elites,  # noqa: F401
    evolution,  # noqa: F401
    imitation,  # noqa: F401
    ppo,  # noqa: F401
    reinforce,  # noqa: F401
    reptile,  # noqa: F401
    rollout_baseline,  # noqa: F401
    sac,  # noqa: F401
    sources,  # noqa: F401
)
from zoo.errors import UserError, either, own_frame, require, suggest
from zoo.storage.settings import RENAMED_PARAMETERS, RENAMED_PARTS, with_todays_names
from zoo.training.config import GIN_PARAM, Binding, Config

# Text in quotes comes first, so that an @ inside it is passed over.
_REFERENCE = re.compile(r"""'[^']*'|"[^"]*"|(@(?:\w+/)*)([\w.]+)""")


@contextlib.contextmanager
def bound(config: Config) -> Iterator[None]:
    """Binds the configuration. Build every configured part inside the block."""
    gin.clear_config()
    try:
        gin.parse_config([f"import {module}" for module in config.imports])
        for key, binding in config.bindings.items():
            _bind(key, binding, config.imports)
        yield
    except (TypeError, ValueError, AttributeError) as error:
        # Gin adds several lines on where the failing call came from.
        message, *context = re.split(r"\n +(?=In call to configurable|No values supp)", str(error))
        cause = " ".join(message.split())
        if isinstance(error, UserError):
            raise UserError(cause) from None
        if frame := own_frame(error):
            raise UserError(f"{frame.filename}, line {frame.lineno} failed: {cause}") from error
        called = re.search(r"In call to configurable '(\w+)'", "".join(context))
        place = f" of {called[1]}" if called else ""
        raise UserError(f"A gin value{place} is missing or does not fit: {cause}") from error
    finally:
        gin.clear_config()


def require_overrides_used(config: Config, has_budget: bool = False) -> None:
    """Refuses a `--gin_param` that changed nothing. Call it once every part has been built.

    With `has_budget`, `--total_steps` has taken the place of `Stage.steps`.
    """
    used = re.findall(r"^([\w./]+) = ", gin.operative_config_str(), re.MULTILINE)
    for key, binding in config.bindings.items():
        if not binding.origin.startswith(GIN_PARAM):
            continue
        name = _parameter(key)
        require(
            not (has_budget and name == "Stage.steps"),
            f"{binding.origin} has no effect, because --total_steps sets it. Remove one.",
        )
        scopes = [_scope(other) for other in used if _parameter(other) == name]
        require(
            bool(scopes),
            f"{binding.origin} has no effect, because this run does not build that part from gin. "
            "Remove it. With --init, the network keeps the settings of the starting model.",
        )
        rivals = [
            other
            for other, given in config.bindings.items()
            if _scope(other) and _parameter(other) == name and given.value != binding.value
        ]
        taken = tuple(map(_scope, rivals))
        if not _scope(key) and all(scope.startswith(taken) for scope in scopes):
            raise UserError(
                f"{binding.origin} has no effect, because the gin file sets it for each scope. Set "
                f"{either(rivals)} instead."
            )


def _scope(key: str) -> str:
    """Returns `a/b/` for `a/b/zoo.Stage.steps`, and "" for a key without a scope."""
    return key[: key.rfind("/") + 1]


def _parameter(key: str) -> str:
    """Returns `Stage.steps` for `a/b/zoo.Stage.steps`."""
    spelled = with_todays_names(key.removeprefix(_scope(key)))
    return ".".join(spelled.split(".")[-2:])


def _bind(key: str, binding: Binding, imports: Sequence[str]) -> None:
    def resolve(name: str) -> str:
        """A user's class may share its name with one of ours. Each then means their own."""
        homes = [*imports, "zoo"] if binding.is_own else ["zoo"]
        renamed = f"zoo.{RENAMED_PARTS.get(name.removeprefix('zoo.'))}"
        for candidate in (name, renamed, *(f"{home}.{name}" for home in homes)):
            with contextlib.suppress(ValueError, KeyError):
                gin.get_configurable(candidate)
                return candidate
        raise UserError(
            f"{binding.origin}: gin knows no single '{name}'. {suggest(name, _known_names())}"
        )

    *scopes, name = key.split("/")
    selector, _, parameter = name.rpartition(".")
    if selector:
        # Gin lets any name through to a constructor that takes **kwargs, as Keras classes do.
        known = _parameters(gin.get_configurable(selector := resolve(selector)))
        if parameter not in known:
            require(
                RENAMED_PARAMETERS.get(parameter) in known,
                f"{binding.origin}: {selector} has no parameter '{parameter}'. "
                f"{suggest(parameter, known)}",
            )
            parameter = RENAMED_PARAMETERS[parameter]
        name = f"{selector}.{parameter}"
    value = _REFERENCE.sub(lambda m: m[1] + resolve(m[2]) if m[1] else m[0], binding.value)
    gin.parse_config(f"{'/'.join([*scopes, name])} = {value}")


def _parameters(configurable: object) -> list[str]:
    function = configurable.__init__ if inspect.isclass(configurable) else configurable
    parameters = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    return [p.name for p in parameters if p.kind != p.VAR_KEYWORD and p.name != "self"]


def _known_names() -> set[str]:
    # Gin has no public list of what is registered. Its version is bounded, and a test checks this.
    selectors = (selector for selector, _ in gin.config._REGISTRY.items())
    return {name.rpartition(".")[2] for name in selectors if not name.startswith("gin.")}
