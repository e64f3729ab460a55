"""A person at a terminal."""

import os
import select
import termios

from tests.support.live import PATIENCE_S

# Tests that were started with `&` ignore Ctrl-C, and the command would inherit that.
IN_THE_FOREGROUND = ("setsid", "--ctty", "env", "--default-signal=INT")


class Terminal:
    """A command in a pseudo-terminal of its own, with a person at the keys."""

    def __init__(self, site, *arguments, **options):
        self.master, self.slave = os.openpty()
        self.resize(24, 80)
        self.settings = termios.tcgetattr(self.slave)
        self.unread = b""
        options |= dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = site.popen(*arguments, **options, through=IN_THE_FOREGROUND)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], PATIENCE_S)[0], self.unread
            self.unread += os.read(self.master, 65536)
        self.unread = self.unread.partition(text.encode())[2]

    def exit_code(self):
        code = self.process.wait(PATIENCE_S)
        assert termios.tcgetattr(self.slave) == self.settings
        os.close(self.master)
        os.close(self.slave)
        return code
