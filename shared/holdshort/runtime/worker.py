"""The program of a worker process: it calls the functions that its service sends it, pickled."""

import contextlib
import pickle
import resource
import struct
import sys

LENGTH = struct.Struct("!Q")

_MAX_MEMORY_BYTES = 1024**3


def main() -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ValueError):  # it has a lower limit already
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    calls, replies = sys.stdin.buffer, sys.stdout.buffer
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            function, arguments = pickle.load(calls)
            try:
                reply = pickle.dumps((function(*arguments), None))
            except Exception as error:
                reply = pickle.dumps((None, error))
            replies.writelines((LENGTH.pack(len(reply)), reply))
            replies.flush()


if __name__ == "__main__":
    main()
