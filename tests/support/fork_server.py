"""A fork server: imports Holdshort once, then forks a process for each service or command.

Imports are nine tenths of what a start costs. This file is run as a script by `launcher.py`.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys

import holdshort

# The services import these only once they run.
_LATE_IMPORTS = ("opentelemetry.exporter.prometheus", "opentelemetry.sdk.metrics")


def preload():
    packages = pkgutil.walk_packages(holdshort.__path__, "holdshort.")
    for name in (*(module.name for module in packages), *_LATE_IMPORTS):
        if not name.endswith("__main__"):
            importlib.import_module(name)
    gc.freeze()  # or each child's first collection would copy every page


def serve():
    """Returns only in a new process, with its channel to the test and its standard streams."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if os.fork() == 0:
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def fork_and_report_status(channel, streams):
    """Only a parent learns an exit status, so one stays behind to pass it on."""
    if pid := os.fork():
        try:
            for stream in streams:
                os.close(stream)
            os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)


def become_command(channel, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with socket.socket(fileno=channel) as test, test.makefile() as lines:
        request = json.loads(lines.readline())
        os.setpgid(0, request["process_group"])
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["env"])
        sys.orig_argv = request["command"]  # a deposed service executes this anew
        sys.argv[1:] = request["command"][3:]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        test.sendall(b"%d\n" % os.getpid())
    runpy.run_module("holdshort.cli", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    preload()
    channel, *streams = serve()
    fork_and_report_status(channel, streams)
    become_command(channel, streams)
