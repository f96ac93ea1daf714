"""Reads a chain's console output as it arrives: a log of bounded size, and what one-shot commands say there."""

import re
from collections import deque

# sampler/model/prelude.hpp starts each piece of a program's own output with this.
_PRINT_MARK = b"\x1e"
# Of several lines of progress in a row, only the last.
_STANS_LINE = re.compile(rb"^(?:Iteration:.*\n(?=Iteration:))*+([^\x1e\n].*)", re.M)
_ITERATION = re.compile(r"Iteration: +(\d+) / \d+ \[.*\] +\(Sampling\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_LONGEST_LINE = 2**16


class ChainLog:
    def __init__(self, chain: int, limit: int, noted: str | None = None) -> None:
        self.chain = chain
        self.iteration = 0
        self.messages: deque[str] = deque(maxlen=40)
        self.noted: deque[str] = deque(maxlen=10)
        self.failed_draws = 0
        self.first_failure = ""
        self.size = 0
        self._pattern = noted
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._unfinished = b""
        self._noted_iteration = 0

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

    def note(self, line: str) -> None:
        """Add a line of the service's own."""
        self.close()
        self.feed(line.encode() + b"\n")

    def note_progress(self, iteration: int, warmup: int | None) -> None:
        """Add a line for the iteration, unless the chain has come less than a tenth further since the last."""
        if not self._noted_iteration <= iteration < 1.1 * self._noted_iteration:
            self._noted_iteration = iteration
            self.note(f"Iteration {iteration} ({'warmup' if warmup is None or iteration <= warmup else 'sampling'})")

    def close(self) -> None:
        if self._unfinished:
            self.feed(b"\n")

    def _read(self, line: str) -> None:
        if progress := _ITERATION.match(line):
            self.iteration = int(progress[1][:18])
            return
        if line.startswith("Exception:") and self.iteration:
            self.failed_draws += 1
            self.first_failure = self.first_failure or line
        if self._pattern and re.search(self._pattern, line):
            self.noted.append(line)
        self.messages.append(line)

    def said(self) -> list[str]:
        """Return Stan's noted lines and its last ones, without the program's own."""
        return [*self.noted, *self.messages]

    def text(self) -> str:
        head, tail = bytes(self._head), bytes(self._tail)
        if self.size > len(head) + len(tail):
            # Whole lines only: the rest of a printed line would otherwise lose its prefix.
            head, tail = head[: head.rfind(b"\n") + 1], tail[tail.find(b"\n") + 1 :]
            head += b"[%d bytes left out]\n" % (self.size - len(head) - len(tail))
        return _CONTROL.sub("\ufffd", (head + tail).decode(errors="replace"))
