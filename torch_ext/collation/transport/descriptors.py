"""Hands a worker's segments to the process that receives its batches.

A pickled leaf names its worker and its segment. If the receiver has not mapped that segment, it
connects to the worker and asks for the file descriptor. It leaves its first connection open, and
unmaps the worker's segments when that closes. So nothing stays behind, however the worker ends.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing import AuthenticationError, connection, current_process, reduction
from typing import Any

from torch_ext._core.native import HAS_KERNELS, direct
from torch_ext.collation.errors import OP
from torch_ext.collation.transport import memory


def _start_thread(function: Callable[..., None], *args: Any) -> None:
    threading.Thread(target=function, args=args, name="torch_ext segments", daemon=True).start()


class Server:
    """The worker's side. Only a process with its `multiprocessing` authentication key is served."""

    def __init__(self, segments: Mapping[int, Any]) -> None:
        # An address that starts with a null byte has no file that a killed worker could leave.
        self.address = f"\0torch_ext-{os.urandom(12).hex()}"
        self._segments = segments
        self._listener = connection.Listener(self.address, "AF_UNIX", backlog=16)
        self._peers: weakref.WeakSet[Any] = weakref.WeakSet()
        _start_thread(self._accept)

    def close(self) -> None:
        for each in (self._listener, *self._peers):
            each.close()

    def _accept(self) -> None:
        # If this thread fails, the listener closes, so that the receiver raises and does not hang.
        with self._listener:
            while True:
                peer = self._listener.accept()
                self._peers.add(peer)
                _start_thread(self._serve, peer)

    def _serve(self, peer: Any) -> None:
        with peer, contextlib.suppress(AuthenticationError, EOFError, KeyError, OSError):
            connection.deliver_challenge(peer, current_process().authkey)
            connection.answer_challenge(peer, current_process().authkey)
            reduction.send_handle(peer, self._segments[peer.recv()].descriptor, None)
            peer.recv_bytes()  # returns when the receiver closes its end


class _Worker:
    """What a receiver has mapped of one worker's segments."""

    def __init__(self, address: str, lifeline: Any) -> None:
        self.segments: dict[int, Any] = {}
        self.latest_batch = (0, 0)
        self.lifeline = lifeline
        _workers[address] = self
        _start_thread(self._forget_when_it_ends, address)

    def _forget_when_it_ends(self, address: str) -> None:
        with self.lifeline, contextlib.suppress(EOFError, OSError):
            self.lifeline.recv_bytes()
        _workers.pop(address, None)


_workers: dict[str, _Worker] = {}


def mapped_segment(address: str, segment_id: int, generation: int) -> Any:
    """Returns this process's mapping of a segment of the worker at `address`."""
    worker = _workers.get(address)
    if worker is None:
        return _fetch(address, segment_id)
    if worker.latest_batch != (segment_id, generation):
        worker.latest_batch = (segment_id, generation)
        for key, segment in worker.segments.copy().items():
            if segment.is_retired and key != segment_id:
                worker.segments.pop(key, None)
    return worker.segments.get(segment_id) or _fetch(address, segment_id)


def _fetch(address: str, segment_id: int) -> Any:
    with contextlib.ExitStack() as cleanup:
        try:
            peer = cleanup.enter_context(
                connection.Client(address, "AF_UNIX", current_process().authkey)
            )
            peer.send(segment_id)
            descriptor = reduction.recv_handle(peer)
        except (ConnectionError, EOFError) as error:
            raise ConnectionError(f"{OP}: a worker ended before its batch was received") from error
        try:
            with memory.making_room_for(None):
                segment = direct.Segment.map(descriptor)
        finally:
            os.close(descriptor)
        worker = _workers.get(address)
        if worker is None:
            worker = _Worker(address, peer)
            cleanup.pop_all()
        worker.segments[segment_id] = segment
        return segment


def _leave_to_parent() -> None:
    """A forked child, such as another loader's worker, must not keep those segments alive."""
    for worker in _workers.values():
        worker.segments.clear()
        worker.lifeline.close()
    _workers.clear()


if HAS_KERNELS:
    os.register_at_fork(after_in_child=_leave_to_parent)
