"""What each kind of window decides for itself."""

from jorel.core.envelope import Envelope
from jorel.core.key_state import Member, OpenWindow, Trigger


class Kind:
    """Where a window ends. As it stands here it is `global`, which only a flush ends."""

    timed_by_due = False  # its members' due times say when it fires, so its output waits for nothing more
    limited = False  # whether `filled` or `refuses` can give a trigger

    def period_of(self, message: Envelope, now: int, replaying: bool) -> int:
        """Messages in different periods never share a window."""
        return 0

    def set_fire_time(self, window: OpenWindow) -> None:
        """Called whenever the window has changed."""

    def filled(self, window: OpenWindow) -> Trigger | None:
        """The trigger that its latest member sets off."""
        return None

    def refuses(self, window: OpenWindow, member: Member) -> Trigger | None:
        """The trigger that must fire before this member can be added."""
        return None

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger is Trigger.FLUSH

    def emits(self, window: OpenWindow) -> bool:
        return True

    def forgets(self) -> bool:
        """Whether a window that holds nothing is as good as none."""
        return type(self) is Kind

    def bounds(self, window: OpenWindow) -> tuple[int, int] | None:
        return None
