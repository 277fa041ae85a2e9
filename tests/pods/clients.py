"""Clients that never retry: `python -m tests.pods.clients HOST`, on the node.

They send requests until standard input ends, and then print the count and each failure as JSON.
"""

import http.client
import json
import sys
import threading
import time

REQUESTS = (("/public", "mallory", 200), ("/private", "alice", 200), ("/private", "mallory", 403))

_PAUSE_SECONDS = 0.05
_TIMEOUT_SECONDS = 15


def send(host, request, keeps_alive, stop, outcomes):
    path, user, expected = request
    connection = http.client.HTTPConnection(host, timeout=_TIMEOUT_SECONDS)
    while not stop.wait(_PAUSE_SECONDS):
        try:
            connection.request("GET", path, headers={"x-user": user})
            reply = connection.getresponse()
            body = reply.read()
            failure = None if reply.status == expected else f"{reply.status} {body[:100]}"
        except (OSError, http.client.HTTPException) as error:
            failure = repr(error)
        if failure or not keeps_alive:
            connection.close()
        kind = "keep-alive" if keeps_alive else "new"
        outcomes.append(failure and f"{time.strftime('%X')} {path}, {user}, {kind}: {failure}")


def main(host):
    stop, outcomes = threading.Event(), []
    clients = [
        threading.Thread(target=send, args=(host, request, keeps_alive, stop, outcomes))
        for request in REQUESTS
        for keeps_alive in (False, True)
    ]
    for client in clients:
        client.start()
    print(flush=True)
    sys.stdin.read()
    stop.set()
    for client in clients:
        client.join()
    print(json.dumps({"requests": len(outcomes), "failures": [*filter(None, outcomes)]}))


if __name__ == "__main__":
    main(sys.argv[1])
