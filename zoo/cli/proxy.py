"""`zoo proxy`: routes live requests among backends with a model, until it is stopped."""

import dataclasses
import operator

from zoo.cli.common import MODEL_HELP
from zoo.cli.flags import CommandLine
from zoo.errors import UserError
from zoo.models import load


def define_flags(line: CommandLine) -> None:
    line.define_once("model", f"A model for inference. {MODEL_HELP}")
    line.options_of = operator.attrgetter("proxy_options")


def run(line: CommandLine) -> int:
    model = load(line.parse_own("model")["model"])
    problem = model.problem
    if problem.proxy_options is None:
        raise UserError(f"A model for {problem.name} cannot run a proxy. See `zoo proxy --help`.")
    names = {field.name for field in dataclasses.fields(problem.proxy_options)}
    stored = {name: value for name, value in model.record.options.items() if name in names}
    problem.run_proxy(model, problem.proxy_options(**stored | line.parse_options(problem)))
    return 0
