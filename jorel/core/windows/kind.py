from jorel.core.message import Message
from jorel.core.windows.model import Member, Pane, Trigger


class Kind:
    """Where a window ends. As it stands here it is `global`, which only a flush ends."""

    timed_by_due = False  # its members' due times say when it fires, so its output waits for nothing more
    limited = False  # whether `filled` or `refuses` can give a trigger

    def slot(self, message: Message, now: int, replaying: bool) -> int:
        """Messages in different slots never share a window."""
        return 0

    def set_alarm(self, pane: Pane) -> None:
        """Called whenever the pane has changed. A member that was published after the alarm rings it first."""

    def filled(self, pane: Pane) -> Trigger | None:
        """The trigger that its latest member sets off."""
        return None

    def refuses(self, pane: Pane, member: Member) -> Trigger | None:
        """The trigger that must fire before this member can be added."""
        return None

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        return trigger is Trigger.FLUSH

    def emits(self, pane: Pane) -> bool:
        return True

    def forgets(self) -> bool:
        """Whether a window that holds nothing is as good as none."""
        return type(self) is Kind

    def bounds(self, pane: Pane) -> tuple[int, int] | None:
        return None
