"""Options and help that are the same in every command."""

from collections import defaultdict

import typer

from jorel.cli import app
from tests.support.commands import jorel


def commands(group):
    for command in group.commands.values():
        yield command
        yield from commands(command) if hasattr(command, "commands") else ()


def test_an_option_has_the_same_short_form_everywhere_and_a_short_form_one_meaning():
    forms = defaultdict(set)
    for command in commands(typer.main.get_command(app)):
        for names in (frozenset(each.opts) for each in command.params if each.param_type_name == "option"):
            for name in names:
                forms[name].add(names)
    assert {name: found for name, found in forms.items() if len(found) > 1} == {}


async def test_help_puts_each_command_under_a_heading_with_its_whole_summary(tmp_path):
    top, nested, single = [await jorel(*words, "-h", cwd=tmp_path) for words in ([], ["pipelines"], ["cancel"])]
    assert "Commands:" not in top.out
    assert "--type" in single.out
    group = typer.main.get_command(app)
    for listed, shown in ((group, top), (group.commands["pipelines"], nested)):
        for name, command in listed.commands.items():
            assert " ".join([name, *command.help.partition("\n\n")[0].split()]) in " ".join(shown.out.split())
