"""The only ways in and out of the node's network namespace: TCP relays to and from this machine's loopback."""

import ctypes
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def socket_in(namespace):
    """A socket stays in the network namespace that it was made in, so only a short-lived thread has to enter it."""

    def make():
        with Path(namespace).open("rb") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Relay:
    """Passes each connection to `listener` on to `target`, through a socket from `new_socket`."""

    def __init__(self, listener, new_socket, target):
        self.port = listener.getsockname()[1]
        self._listener, self._new_socket, self._target = listener, new_socket, target
        listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, self._new_socket() as server:
            server.connect(self._target)
            upstream = threading.Thread(target=_copy, args=(client, server), daemon=True)
            upstream.start()
            _copy(server, client)
            upstream.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
