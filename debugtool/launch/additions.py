"""Optional parts of a run, such as injected faults, which the launch code knows nothing more about."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from debugtool.launch.channel import Connection, Message
    from debugtool.launch.member import Member
    from debugtool.launch.supervisor import Supervisor
    from debugtool.model import Run


class Addition:
    def environment(self) -> dict[str, str]:
        """Variables for the job."""
        return {}

    def start(self, supervisor: "Supervisor") -> None:
        """The command has just started."""

    def on_message(self, member: "Member", connection: "Connection", message: "Message") -> None:
        """An event from the hook that the supervisor does not know. The process waits until this returns."""

    def tick(self) -> None:
        """Called a few times a second, on the thread that watches the job."""

    def amend(self, run: "Run") -> None:
        """Called on each run that is put together, before its verdict."""

    def has_news(self) -> bool:
        """Whether a job that ended well needs a report all the same."""
        return False
