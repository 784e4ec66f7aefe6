"""How the benchmark and a contestant's process talk: one line of JSON each way.

The peer's environment imports this too, so it uses the standard library alone.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Message = dict[str, Any]


class Contestant:
    """A process that sleeps between requests, so that contestants can take turns."""

    def __init__(
        self, python: str, module: str, settings: Message, environment: Mapping[str, str]
    ) -> None:
        self._log = Path(settings["folder"], f"{module}-{time.monotonic_ns()}.log")
        with open(self._log, "w") as log:
            self._process = subprocess.Popen(
                [python, "-m", f"contest.{module}", json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=Path(__file__).parents[1],
                env={**os.environ, **environment},
                text=True,
            )
        self.ready = self.answer()

    def ask(self, **request: Any) -> Message:
        self.send(**request)
        return self.answer()

    def send(self, **request: Any) -> None:
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def answer(self) -> Message:
        if self._process.stdout and (line := self._process.stdout.readline()):
            return dict(json.loads(line))
        sys.exit(f"a contestant failed:\n{self._log.read_text()[-3000:]}")


class Connection:
    """The contestant's end. Whatever else the process prints goes to its log."""

    def __init__(self) -> None:
        self.settings: Message = json.loads(sys.argv[1])
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._started = 0.0

    def turn(self, **findings: Any) -> Message:
        """Answer the last request with its time and ``findings``, and wait for the next."""
        import torch

        if self.settings["device"] == "cuda":
            torch.cuda.synchronize()
            megabytes = torch.cuda.max_memory_allocated() / 1e6
        else:
            unit = 1 if sys.platform == "darwin" else 1024
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
        answer = {"seconds": time.perf_counter() - self._started, "megabytes": megabytes}
        print(json.dumps(answer | findings), file=self._out, flush=True)
        request = sys.stdin.readline() or os._exit(0)
        self._started = time.perf_counter()
        return dict(json.loads(request))

    def serve(self, work: Callable[..., Message | None]) -> None:
        request = self.turn()
        while True:
            request = self.turn(**work(**request) or {})
