"""Serve ZeroMQ requests, and report how long each one waited and how long its answer took."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from typing import Callable

import zmq

from truelag.core.errors import TruelagError
from truelag.wire import policy

_MAX_WAITING = 1000
_POLL_S = 0.1


def serve_policy(policy: Callable[[bytes], bytes], address: str, *, stop: threading.Event | None = None) -> None:
    """Answer ZeroMQ requests as a REP socket would, so that `truelag probe zmq://` can tell where their time goes.

    Other clients notice no difference.

    Args:
        policy: maps a request's bytes to its reply's. It runs in this thread, and an exception ends the server.
        address: the endpoint to bind, like "tcp://*:5555".
        stop: an event that ends the server, as Ctrl-C does.
    """
    Server(address).serve(policy, stop or threading.Event())


class Server:
    """Answer requests on a ROUTER socket. `is_allowed` judges a client's IP address.

    A thread takes requests off the socket as they arrive, since ZeroMQ does not say how long it has held one.
    """

    def __init__(self, address: str, is_allowed: Callable[[str], bool] | None = None, max_bytes: int = -1) -> None:
        self._context, self._is_allowed = zmq.Context(), is_allowed
        self._clients = self._context.socket(zmq.ROUTER)
        self._clients.linger, self._clients.ipv6, self._clients.maxmsgsize = 0, "[" in address, max_bytes
        try:
            self._clients.bind(address)
        except zmq.ZMQError as error:
            self._context.destroy()
            reason = zmq.strerror(error.errno or 0)
            raise TruelagError(f"Cannot listen on {address}: {reason}. Give a free port, like tcp://*:5555.") from error
        self.address = self._clients.get_string(zmq.LAST_ENDPOINT)
        self._waiting: queue.SimpleQueue[tuple[int, list[bytes], bytes]] = queue.SimpleQueue()
        self.answered = self.refused = 0

    def serve(self, answer: Callable[[bytes], bytes], stop: threading.Event) -> None:
        """Call `answer` on each request in this thread, until `stop` is set."""
        outbox, inbox = (self._context.socket(zmq.PAIR) for _ in range(2))
        inbox.bind("inproc://replies")
        outbox.connect("inproc://replies")
        ended = threading.Event()
        io_thread = threading.Thread(target=self._move_messages, args=(inbox, ended), daemon=True)
        io_thread.start()
        try:
            while not stop.is_set():
                try:
                    received_ns, envelope, request = self._waiting.get(timeout=_POLL_S)
                except queue.Empty:
                    continue
                began_ns = time.perf_counter_ns()
                reply = answer(request)
                spans = began_ns - received_ns, time.perf_counter_ns() - began_ns
                outbox.send_multipart([*(policy.with_spans(frame, *spans) for frame in envelope), b"", reply])
                self.answered += 1
        finally:
            ended.set()
            io_thread.join()
            self._context.destroy(linger=0)

    def _move_messages(self, inbox: zmq.Socket[bytes], ended: threading.Event) -> None:
        """Queue the clients' requests and send them the replies from `inbox`, until `ended` is set."""
        poller = zmq.Poller()
        poller.register(inbox, zmq.POLLIN)
        while not ended.is_set():
            poller.register(self._clients, zmq.POLLIN if self._waiting.qsize() < _MAX_WAITING else 0)
            ready = dict(poller.poll(round(1000 * _POLL_S)))
            if inbox in ready:
                self._clients.send_multipart(inbox.recv_multipart(copy=False), copy=False)
            if self._clients in ready:
                self._enqueue(self._clients.recv_multipart(copy=False), time.perf_counter_ns())

    def _enqueue(self, frames: list[zmq.Frame], received_ns: int) -> None:
        """Queue a well-formed request from an allowed client. Count any other message as refused."""
        with contextlib.suppress(zmq.ZMQError):
            is_request = len(frames) > 2 and not len(frames[-2])
            if is_request and (self._is_allowed is None or self._is_allowed(str(frames[-1].get("Peer-Address")))):
                self._waiting.put((received_ns, [frame.bytes for frame in frames[:-2]], frames[-1].bytes))
                return
        self.refused += 1
