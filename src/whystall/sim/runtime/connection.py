"""Our end of the socket to stand_in.c."""

import socket
import struct
from enum import IntEnum
from typing import Any

_ARGUMENTS = struct.Struct("8Q")
_ORDER = struct.Struct("4Q")
_LENGTH = struct.Struct("Q")


class _Order(IntEnum):
    RETURN, FAIL, READ, READ_TEXT, WRITE, MOVE, STACK = range(7)


class EndedError(Exception):
    """The program has exited or crashed."""


class Connection:
    """Orders reach the program's memory, during a call. All raise EndedError once it has ended."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def next_call(self) -> tuple[str, tuple[int, ...]]:
        return self._receive_text(), _ARGUMENTS.unpack(self._receive(_ARGUMENTS.size))

    def finish(self, result: int) -> None:
        self._order(_Order.RETURN, result)

    def fail(self, error: int) -> None:
        """Also what cudaGetLastError gives that thread next."""
        self._order(_Order.FAIL, error)

    def read(self, address: int, size: int) -> bytes:
        self._order(_Order.READ, address, size)
        return self._receive(size)

    def read_text(self, address: int) -> str:
        self._order(_Order.READ_TEXT, address)
        return self._receive_text()

    def unpack(self, address: int, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def write(self, address: int, content: bytes) -> None:
        self._order(_Order.WRITE, address, len(content))
        self._send(content)

    def move(self, target: int, source: int, size: int) -> None:
        self._order(_Order.MOVE, target, source, size)

    def stack(self) -> str:
        self._order(_Order.STACK)
        return self._receive_text()

    def _order(self, kind: _Order, first: int = 0, second: int = 0, third: int = 0) -> None:
        self._send(_ORDER.pack(kind, first, second, third))

    def _send(self, content: bytes) -> None:
        try:
            self._channel.sendall(content, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise EndedError from None

    def _receive_text(self) -> str:
        return self._receive(*_LENGTH.unpack(self._receive(_LENGTH.size))).decode(errors="replace")

    def _receive(self, size: int) -> bytes:
        received = bytearray()
        while len(received) < size:
            try:
                part = self._channel.recv(min(size - len(received), 1 << 20))
            except ConnectionError:
                part = b""
            if not part:
                raise EndedError
            received += part
        return bytes(received)
