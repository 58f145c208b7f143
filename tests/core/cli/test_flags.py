"""Scripts depend on the commands, their flags and their defaults, which `cli-flags.json` pins."""

import json

import pytest
from building_damage.core.cli import app
from locations import FIXTURES
from typer.main import get_command

PINNED_COMMANDS = json.loads((FIXTURES / "cli-flags.json").read_text())


def describe_parameters(command):
    """Map each flag, or the index of each positional argument, to its aliases, arity and default."""
    return {
        parameter.opts[0] if parameter.param_type_name == "option" else f"argument {index}": " ".join(
            [
                *parameter.opts[1:],
                *(["repeatable"] if parameter.multiple or parameter.nargs == -1 else []),
                "required" if parameter.required else f"default={parameter.default}",
            ]
        )
        for index, parameter in enumerate(command.params)
    }


@pytest.mark.parametrize("name", PINNED_COMMANDS)
def test_command_keeps_its_flags_and_defaults(name):
    assert describe_parameters(get_command(app).commands[name]) == PINNED_COMMANDS[name]


def test_every_command_is_pinned():
    assert set(get_command(app).commands) == set(PINNED_COMMANDS)
