"""A child process for an SDK that aborts on every error, so that its last words can become the job's message.

It lives on from job to job, since such an SDK may take seconds to warm up.
"""

import multiprocessing
import os
import sys
import tempfile
from typing import Any, Callable

from ..job import signal_name
from ..processes import flush_c_streams


class Died(Exception):
    def __init__(self, cause: str, printed: str) -> None:
        super().__init__(cause)
        self.printed = printed


class Child:
    def __init__(self) -> None:
        self._printed = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  It lives as long as the child.
        self._connection, theirs = multiprocessing.Pipe()
        sys.stdout.flush()
        self._pid = os.fork()
        if not self._pid:
            self._connection.close()
            self._serve(theirs)
        theirs.close()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A module's function, run in the child and in our working folder. Raises what it raises, or Died."""
        try:
            self._connection.send((os.getcwd(), function, arguments))
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            status = os.waitpid(self._pid, 0)[1]
            signalled = os.WIFSIGNALED(status)
            cause = "died of " + signal_name(os.WTERMSIG(status)) if signalled else "ended its process"
            raise Died(cause, self._pass_on_printed()) from None
        self._pass_on_printed()
        if error:
            raise error
        return result

    def _pass_on_printed(self) -> str:
        self._printed.seek(0)
        printed = self._printed.read().decode("utf-8", "replace")
        self._printed.truncate(0)
        sys.stderr.write(printed)
        return printed

    def _serve(self, connection: Any) -> None:
        try:
            os.dup2(self._printed.fileno(), 1)
            os.dup2(self._printed.fileno(), 2)
            # The worker's own pipes: were they held open here, its end would go unnoticed.
            os.closerange(3, connection.fileno())
            while True:
                folder, function, arguments = connection.recv()
                os.chdir(folder)
                try:
                    reply: Any = (function(*arguments), None)
                except Exception as error:
                    reply = (None, error)
                flush_c_streams()
                connection.send(reply)
        finally:
            os._exit(0)
