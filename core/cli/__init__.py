"""The `bda` command. Subcommands import their implementations lazily, so that startup is fast."""

import logging
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import UserFacingError
from ..process_setup import VERBOSE_VARIABLE, configure_logging, configure_process
from ..version import VERSION
from . import assess, evaluate, export, review, search, train
from .console import error_console

logger = logging.getLogger(__name__)


class ErrorReportingGroup(TyperGroup):
    """Converts a `UserFacingError` of any command into one message and its exit status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except UserFacingError as error:
            # Only the stack is logged: the messages of chained exceptions may contain URLs with tokens.
            logger.debug("Raised at:\n%s", "".join(traceback.format_tb(error.__traceback__)))
            error_console.print(f"Error: {error}")
            raise SystemExit(error.exit_status) from None


app = typer.Typer(
    cls=ErrorReportingGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (search, assess, review, train, export, evaluate):
    app.add_typer(commands.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(VERSION)
        raise typer.Exit


@app.callback()
def apply_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", envvar=VERBOSE_VARIABLE, help="Log each stage to standard error.")
    ] = False,
) -> None:
    """Grade building damage from imagery taken before and after a disaster."""
    configure_logging(verbose)


def main() -> None:
    configure_process()
    app(prog_name="bda")
