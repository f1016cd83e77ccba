"""The `raycal` command: its subcommands and exit statuses."""

import sys
from collections.abc import Sequence
from importlib import import_module

import click

from raycal.errors import InputError, StudyError, unknown

COMMANDS = ("tune", "inspect", "collect", "compare", "report")


class Commands(click.Group):
    """Imports a subcommand only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise unknown("command", cmd_name, COMMANDS)
        return import_module(f"raycal.cli.{cmd_name}").command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="raycal")
def commands() -> None:
    """Tune a reinforcement-learning agent in simulators learned from your logs."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        commands.main(arguments, prog_name="raycal", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit(error.format_message(), 2)
    except InputError as error:
        _exit(str(error), 2)
    except StudyError as error:
        _exit(str(error), 1)
    except click.Abort:
        _exit("Interrupted.", 130)


def _exit(message: str, status: int) -> None:
    click.echo(f"raycal: {message}", err=True)
    sys.exit(status)
