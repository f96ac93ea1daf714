"""Reads a chain's console output as it arrives: progress, Stan's complaints, and a log of bounded size."""

import re
from collections import deque

# native/prelude.hpp starts each piece of a program's own output with this.
_PRINT_MARK = b"\x1e"
# Of several lines of progress in a row, only the last.
_STANS_LINE = re.compile(rb"^(?:Iteration:.*\n(?=Iteration:))*+([^\x1e\n].*)", re.M)
_ITERATION = re.compile(r"Iteration: +(\d+) / \d+ \[.*\] +\((Warmup|Sampling)\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_LONGEST_LINE = 2**16


class ChainLog:
    def __init__(self, limit: int, noted: str | None = None) -> None:
        self.iteration = 0
        self.warming_up = False
        self.messages: deque[str] = deque(maxlen=40)
        self.noted: deque[str] = deque(maxlen=10)
        self.last_rejection: str | None = None
        self.failed_draws = 0
        self.first_failure: str | None = None
        self.size = 0
        self._pattern = noted
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._unfinished = b""

    def feed(self, chunk: bytes) -> None:
        lines, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._unfinished = (self._unfinished + chunk)[:_LONGEST_LINE]
            return
        lines, self._unfinished = self._unfinished + lines + newline, rest
        for line in _STANS_LINE.findall(lines):
            self._read(line[:2000].decode(errors="replace"))
        shown = (b"\n" + lines).replace(b"\n" + _PRINT_MARK, b"\nprint: ").replace(_PRINT_MARK, b"")[1:]
        self.size += len(shown)
        room = self._half - len(self._head)
        self._head += shown[:room]
        self._tail += shown[room:]
        del self._tail[: max(0, len(self._tail) - self._half)]

    def close(self) -> None:
        if self._unfinished:
            self.feed(b"\n")

    def _read(self, line: str) -> None:
        if progress := _ITERATION.match(line):
            self.iteration, self.warming_up = int(progress[1]), progress[2] == "Warmup"
            return
        if line.startswith("Exception:") and self.iteration and not self.warming_up:
            if self.messages and self.messages[-1].startswith("Informational Message:"):
                self.last_rejection = line
            else:
                self.failed_draws += 1
                self.first_failure = self.first_failure or line
        if self._pattern and re.search(self._pattern, line):
            self.noted.append(line)
        self.messages.append(line)

    def text(self) -> str:
        head, tail = bytes(self._head), bytes(self._tail)
        if self.size > len(head) + len(tail):
            # Whole lines only: the rest of a printed line would otherwise lose its prefix.
            head, tail = head[: head.rfind(b"\n") + 1], tail[tail.find(b"\n") + 1 :]
            head += b"[%d bytes left out]\n" % (self.size - len(head) - len(tail))
        return _CONTROL.sub("\ufffd", (head + tail).decode(errors="replace"))
