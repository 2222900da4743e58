"""How the command speaks: in UTF-8, with plain messages on standard error, and never with a traceback."""

import io
import sys
import warnings

import click

from jaxnn.errors import JaxnnError

INTERRUPTED = 130  # what a shell reports for Ctrl-C


class PlainGroup(click.Group):
    """Runs a subcommand, and turns whatever the user can put right into a message."""

    def invoke(self, context: click.Context) -> object:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(context)
        except KeyboardInterrupt:
            context.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly
        except (JaxnnError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("This machine ran out of memory. Use fewer rows, or a smaller model.") from error


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"Warning: {message}", err=True)
