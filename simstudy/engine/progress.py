"""Progress on standard error: a bar in a terminal or a notebook, and plain lines in a log."""

import math
import sys
import time

from tqdm import tqdm

_LOG_SECONDS = 10.0


class Progress:
    def __init__(self, name: str, show: bool = True) -> None:
        self.name, self.show = name, show
        self.live = show and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.bar: tqdm | None = None
        self.total = self.done = 0
        self.began = self.last_line = time.monotonic()

    def say(self, text: str) -> None:
        if self.show and self.bar is not None:
            self.bar.write(text, file=sys.stderr)
        elif self.show:
            print(text, file=sys.stderr, flush=True)

    def expect(self, fits: int) -> None:
        self.total += fits
        if self.live and self.bar is None and fits:
            layout = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} fits, {elapsed}{postfix}"
            self.bar = tqdm(desc=self.name, total=self.total, bar_format=layout, file=sys.stderr, dynamic_ncols=True)
        elif self.bar is not None:
            self.bar.total = self.total

    def advance(self, fits: int, seconds_left: float) -> None:
        """The time left comes from each cell's measured cost, since a rate would mislead when they differ."""
        self.done += fits
        now = time.monotonic()
        left = f"{tqdm.format_interval(max(seconds_left, 0))} left" if seconds_left < math.inf else "starting"
        if self.bar is not None:
            self.bar.set_postfix_str(left, refresh=False)
            self.bar.update(fits)
        elif now - self.last_line > max(_LOG_SECONDS, (now - self.began) / 20):
            self.last_line = now
            self.say(f"{self.name}: {self.done:,}/{self.total:,} fits ({self.done / self.total:.0%}), {left}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
