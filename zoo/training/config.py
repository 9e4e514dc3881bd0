"""Reading gin files into plain bindings, without importing TensorFlow or touching gin's state."""

import ast
import dataclasses
import tokenize
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from gin import config_parser

from zoo.core.types import PathLike
from zoo.errors import UserError, require, suggest
from zoo.files import text
from zoo.storage.settings import replaced

GIN_PARAM = "--gin_param"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the gin files inside the package; a checkout has them beside it.
_PACKAGED = _PACKAGE / "gin" if (_PACKAGE / "gin").is_dir() else _PACKAGE.parent / "gin"


@dataclasses.dataclass(frozen=True)
class Binding:
    value: str
    """The value in gin's syntax."""
    origin: str
    """The file and line, for messages."""
    is_own: bool = True
    """Whether the user wrote it, rather than a packaged file."""


@dataclasses.dataclass
class Config:
    """Gin files and overrides, with includes followed and later bindings winning."""

    bindings: dict[str, Binding] = dataclasses.field(default_factory=dict)
    imports: list[str] = dataclasses.field(default_factory=list)
    references: set[str] = dataclasses.field(default_factory=set)
    """Every `@name` and `%MACRO` that was written, even in a binding that a later one replaced."""
    packaged_files: list[str] = dataclasses.field(default_factory=list)
    """The packaged files that the user named or included, without those that these include."""

    @property
    def problem(self) -> str:
        named = [b.value for key, b in self.bindings.items() if key.endswith("Run.problem")]
        require(
            bool(named) and named[-1][0] in "'\"",
            "The configuration names no problem. Set Run.problem = 'name', or include a packaged "
            f"file: {', '.join(packaged_names())}.",
        )
        return str(ast.literal_eval(named[-1]))

    def values(self) -> dict[str, str]:
        """Returns the bindings in order. Of two spellings of one key, the later wins."""
        return {key: binding.value for key, binding in self.bindings.items()}


def packaged_names() -> list[str]:
    files = sorted(_PACKAGED.glob("*/*.gin"))
    return [file.relative_to(_PACKAGED).with_suffix("").as_posix() for file in files]


def find_gin_file(name: PathLike, beside: Path = Path()) -> Path:
    """Returns the file for a path, or for a packaged name such as `problem/default`."""
    short = Path(name).as_posix().removeprefix("gin/").removesuffix(".gin")
    for path in (beside / name, Path(name), _PACKAGED / f"{short}.gin"):
        if path.is_file():
            return path
    raise UserError(f"There is no gin file '{name}'. {suggest(short, packaged_names())}")


def read_config(files: Sequence[PathLike], params: Iterable[str] = ()) -> Config:
    require(bool(files), f"Name a gin file: a path, or one of {', '.join(packaged_names())}.")
    config = Config()
    for name in files:
        _add_file(config, find_gin_file(name), ())
    add_params(config, params)
    _check_scopes_and_macros(config)
    return config


def add_params(config: Config, params: Iterable[str]) -> None:
    for param in params:
        _add_text(config, param, None, ())


def add_bindings(
    config: Config, values: Mapping[str, str], own: Container[str], origin: str
) -> None:
    """Adds stored bindings, of which the user wrote those whose keys are in `own`."""
    for key, value in values.items():
        _set(config, key, Binding(value, origin, key in own))


def _set(config: Config, key: str, binding: Binding) -> None:
    for name, value in replaced(key, binding.value).items():
        # It moves to the end, since the last of zoo.Stage.steps and Stage.steps must win.
        config.bindings.pop(name, None)
        config.bindings[name] = dataclasses.replace(binding, value=value)


def _is_packaged(path: Path | None) -> bool:
    return path is not None and path.resolve().is_relative_to(_PACKAGED.resolve())


class _Verbatim(str):
    """A reference, which prints without quotes inside a list or a dict."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class _References(config_parser.ParserDelegate):
    def __init__(self, seen: set[str]):
        self._seen = seen

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        self._seen.add(f"@{scoped_configurable_name}")
        return _Verbatim(f"@{scoped_configurable_name}{'()' if evaluate else ''}")

    def macro(self, macro_name: str) -> str:
        self._seen.add(f"%{macro_name}")
        return _Verbatim(f"%{macro_name}")


def _add_file(config: Config, path: Path, including: tuple[Path, ...]) -> None:
    require(path.resolve() not in including, f"{path} includes itself.")
    if _is_packaged(path) and not any(map(_is_packaged, including)):
        config.packaged_files.append(path.resolve().relative_to(_PACKAGED.resolve()).as_posix())
    with text.naming(path):
        source = text.read_text(path, max_bytes=1 << 20)
    _add_text(config, source, path, (*including, path.resolve()))


def _add_text(config: Config, source: str, path: Path | None, including: tuple[Path, ...]) -> None:
    def origin(line: int | None) -> str:
        return f"{path}, line {line or 1}" if path else f"{GIN_PARAM}={source}"

    try:
        statements = list(config_parser.ConfigParser(source, _References(config.references)))
    except SyntaxError as error:
        raise UserError(
            f"{origin(error.lineno)}: not valid gin ({error.msg.splitlines()[0]}). A binding "
            "reads Name.parameter = value, with quotes around text and @ before a class."
        ) from None
    except (tokenize.TokenError, ValueError, TypeError) as error:
        raise UserError(f"{path or origin(None)}: not valid gin ({error.args[0]}).") from None
    for statement in statements:
        if isinstance(statement, config_parser.IncludeStatement):
            with text.naming(origin(statement.location.line_num)):
                included = find_gin_file(statement.filename, path.parent if path else Path())
            _add_file(config, included, including)
        elif isinstance(statement, config_parser.ImportStatement):
            if statement.module not in config.imports:
                config.imports.append(statement.module)
        elif isinstance(statement, config_parser.BindingStatement):
            scope, selector, parameter, value, location = statement
            name = f"{selector}.{parameter}" if parameter else selector
            key = f"{scope}/{name}" if scope else name
            is_own = not _is_packaged(path)
            _set(config, key, Binding(repr(value), origin(location.line_num), is_own))


def _check_scopes_and_macros(config: Config) -> None:
    """Gin ignores a binding whose scope or macro name is misspelt."""
    macros = {name[1:] for name in config.references if name[0] == "%"}
    scopes = {s for name in config.references if name[0] == "@" for s in name[1:].split("/")[:-1]}
    for key, binding in config.bindings.items():
        if "." not in key:
            require(
                key in macros,
                f"{binding.origin}: nothing uses a macro '{key}'. "
                + (suggest(key, macros) if macros else "A binding reads Name.parameter = value."),
            )
            continue
        for scope in key.split("/")[:-1]:
            require(
                scope in scopes,
                f"{binding.origin}: nothing uses the scope '{scope}'. {suggest(scope, scopes)}",
            )
    for macro in sorted(macros):
        require(
            macro in config.bindings or "." in macro,
            f"The macro %{macro} is used but never set. Add {macro} = value.",
        )
