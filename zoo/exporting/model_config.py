"""Reading and editing TF Serving's `models.config`. Each entry is a `ModelConfig` message."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from zoo.errors import UserError, require
from zoo.exporting import layout
from zoo.files import atomic

MODELS_FILE, STABLE = "models.config", "stable"
MOUNT = PurePosixPath("/models")
"""Where the official image finds the folder that holds the configuration."""

_PLATFORM = "tensorflow"
_STRING_OR_COMMENT = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*')|(#.*\n?)""")


def beside(base: Path) -> Path:
    """Returns where an export directory's configuration is. A link's own folder comes first."""
    places = [each.parent / MODELS_FILE for each in (Path(os.path.abspath(base)), base.resolve())]
    return next(filter(Path.is_file, places), places[0])


def read(path: Path) -> list[Any]:
    from google.protobuf import text_format

    try:
        parsed = text_format.Parse(path.read_text("utf-8-sig"), _messages().ModelServerConfig())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: {error}. Correct it.") from None
    # An editor may empty a file before it writes it.
    require(parsed.HasField("model_config_list"), f"{path} has no model_config_list.")
    return list(parsed.model_config_list.config)


def write(path: Path, models: Iterable[Any]) -> None:
    """Replaces a configuration's entries. Its comments move to the top."""
    old = path.read_text("utf-8-sig") + "\n" if path.exists() else ""
    atomic.write_text(path, "".join(_STRING_OR_COMMENT.findall(old)) + to_text(models))


def to_text(models: Iterable[Any]) -> str:
    from google.protobuf import text_format

    config = _messages().ModelServerConfig(model_config_list={"config": models})
    return str(text_format.MessageToString(config))


def check(path: Path) -> None:
    """Raises `UserError` for a configuration that TF Serving would refuse."""
    names = set()
    for model in read(path):
        where = f"{path}: TF Serving refuses the entry '{model.name}'"
        require(model.name not in names, f"{where}, since it is there twice. Remove one.")
        names.add(model.name)
        require(
            model.base_path.startswith("/") or is_in_bucket(model),
            f"{where}, since its base_path is not absolute. Write {MOUNT}/NAME for the folder "
            "NAME beside this file.",
        )
        has_old_spelling = model.model_type == _messages().TENSORFLOW and not model.model_platform
        require(
            has_old_spelling or (model.model_platform == _PLATFORM and not model.model_type),
            f'{where}. Give it model_platform: "{_PLATFORM}", and no model_type.',
        )


def entry(name: str, base: PurePath) -> Any:
    return _messages().ModelConfig(name=name, base_path=str(base), model_platform=_PLATFORM)


def canary_entry(model: Any) -> Any:
    """Returns the entry under which a model's canary is served."""
    return entry(layout.canary_name(model.name), PurePath(model.base_path, layout.CANARY))


def is_in_bucket(model: Any) -> bool:
    return "://" in model.base_path


def local_path(path: Path, model: Any) -> Path:
    """Returns the export directory on this machine that an entry of the file `path` means."""
    base = PurePosixPath(model.base_path)
    if base.is_relative_to(MOUNT) and (path.parent / base.relative_to(MOUNT)).is_dir():
        base = base.relative_to(MOUNT)
    return (path.parent / base).resolve()


def local_entries(path: Path) -> list[Any]:
    """Returns a configuration's entries, with their paths on this machine."""
    models = read(path)
    for model in models:
        if not is_in_bucket(model):
            model.base_path = str(local_path(path, model))
    return models


def local_entry(base: Path, name: str = "") -> Any:
    """Returns an export directory's entry in the configuration beside it, or else a plain one."""
    path, base = beside(base), base.resolve()
    listed = local_entries(path) if path.is_file() else []
    model = next((each for each in listed if Path(each.base_path) == base), entry(name, base))
    model.name = name
    return model


@contextlib.contextmanager
def editing(base: Path) -> Iterator[list[Any]]:
    """Yields the entries that serve an export directory, and saves any change to them."""
    path = beside(base)
    models = read(path) if path.is_file() else []
    before = to_text(models)
    yield [model for model in models if local_path(path, model) == base.resolve()]
    if to_text(models) != before:
        write(path, models)


def add(base: Path) -> None:
    """Lists an export directory in the configuration beside it, unless it or its name is there."""
    path, name = beside(base), layout.name_of(base)
    models = read(path)
    if any(x.name == name or local_path(path, x) == base.resolve() for x in models):
        return
    # The server must find it where it finds its neighbours.
    neighbours = [x for x in models if local_path(path, x).parent == path.parent.resolve()]
    folder = PurePosixPath(neighbours[0].base_path).parent if neighbours else MOUNT
    write(path, [*models, entry(name, folder / name)])


def current(base: Path) -> Path | None:
    """Returns the version in production: the one labelled stable, or else the highest served."""
    if not (published := layout.versions(base)):
        return None
    model = local_entry(base)
    pinned = max(model.model_version_policy.specific.versions, default=None)
    number = model.version_labels.get(STABLE, pinned)
    return next((folder for folder in published if int(folder.name) == number), published[-1])


def _messages() -> Any:
    from tensorflow_serving.config import model_server_config_pb2  # It would slow down `--help`.

    return model_server_config_pb2
