"""How a delivery fails. The texts are logged, so they hold nothing of the webhook's URL."""


class TryLater(Exception):
    def __init__(self, reason: str, after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.after_s = after_s
        """As the receiver asks."""


class Undeliverable(Exception):
    """The receiver refuses this notice, and would do so again."""
