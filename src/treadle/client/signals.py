"""The signals that stop a command, and exiting after one as shells expect."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def on_stop_signals(handler: Callable[[int, object], None]) -> None:
    """A signal that is ignored, as under nohup, stays ignored."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def exit_for(signal_number: int) -> NoReturn:
    """Nothing is flushed, since the cause may be a broken pipe."""
    if signal_number == signal.SIGINT and (os.isatty(1) or os.isatty(2)):
        # After Ctrl-C a shell goes on with its loop or script, unless the command has died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    os._exit(128 + signal_number)
