"""`dbgrun completion`, and the answers to a shell that asks."""

import os
from contextlib import suppress

import click
from click.shell_completion import CompletionItem, ShellComplete, add_completion_class, get_completion_class

VARIABLE = "_DBGRUN_COMPLETE"
_SHELLS = ("bash", "zsh", "fish")


def _click_completer(shell: str) -> type[ShellComplete]:
    completer = get_completion_class(shell)
    assert completer
    return completer


def _programs(prefix: str) -> list[str]:
    names: set[str] = set()
    for folder in os.get_exec_path():
        with suppress(OSError):
            matches = (name for name in os.listdir(folder) if name.startswith(prefix))
            names.update(name for name in matches if os.access(os.path.join(folder, name), os.X_OK))
    return sorted(names)


class _JobAware(ShellComplete):
    """click knows nothing of a subcommand that can be left out, nor of words that belong to another program."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        assert isinstance(self.cli, click.Group)
        context = click.Context(self.cli)
        subcommands = self.cli.list_commands(context)
        # bash splits `--format=html` into three words.
        args, incomplete = [word for word in args if word != "="], "" if incomplete == "=" else incomplete
        if args and args[0] in subcommands and args[0] != "run":
            return super().get_completions(args, incomplete)
        words = args[1:] if args[:1] == ["run"] else args
        run = self.cli.get_command(context, "run")
        assert run
        if run.make_context("run", list(words), resilient_parsing=True).params.get("words"):
            return [CompletionItem(incomplete, type="file")]
        valued = [param for param in run.params if isinstance(param, click.Option) and not param.is_flag]
        if incomplete.startswith("-") or (words and any(words[-1] in param.opts for param in valued)):
            return super().get_completions(["run", *words], incomplete)
        if "/" in incomplete or incomplete.startswith((".", "~")):
            return [CompletionItem(incomplete, type="file")]
        own = [] if args else super().get_completions([], incomplete)
        return own + [CompletionItem(name) for name in (_programs(incomplete) if incomplete or args else ())]


def teach_click() -> None:
    for shell in _SHELLS:
        add_completion_class(type(f"JobAware{shell}", (_JobAware, _click_completer(shell)), {}))


@click.command("completion", short_help="Print the script that sets up tab completion.")
@click.argument("shell", type=click.Choice(_SHELLS))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes your shell complete dbgrun's commands and options, programs and file names.

    \b
      eval "$(dbgrun completion bash)"     in ~/.bashrc
      eval "$(dbgrun completion zsh)"      in ~/.zshrc, after compinit
      dbgrun completion fish | source      in ~/.config/fish/config.fish
    """
    click.echo(_click_completer(shell)(context.find_root().command, {}, "dbgrun", VARIABLE).source())
