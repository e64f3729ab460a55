"""Whether a launch failed through the job's fault, which uses a retry, or the node's, which moves it elsewhere."""

import errno
from typing import Final

from treadle.model.containers import Cause
from treadle.model.errors import TreadleError

_NODES_OWN: Final = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}
)


class NodeFault(TreadleError):
    """A launch failed for a reason that has nothing to do with its job."""


def cause_of(error: BaseException) -> Cause:
    """For an error from before any process of the task ran. The errors that it was raised from count too."""
    if isinstance(error, NodeFault) or (isinstance(error, OSError) and error.errno in _NODES_OWN):
        return Cause.NEVER_STARTED
    return cause_of(error.__context__) if error.__context__ else Cause.LAUNCH_FAILED
