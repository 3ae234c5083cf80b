"""A chat server on loopback that says what it is told to, and a conversation to show."""

import json
import time
from dataclasses import replace

from elbowroom.app.chat.store import Chat, Turn
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.commands import Load
from elbowroom.app.session.facts import TaskEnded
from elbowroom.app.session.scheduler import ForRunner, SchedulerState
from elbowroom.app.session.state import EngineRecord, RunnerState
from elbowroom.app.session.status import State, Status
from tests.support.web import WebServer

ANSWER = """## Reading a file

Use `pathlib`, which **closes the file** for you. See [the manual](https://example.org/pathlib).

1. Read it:
   ```python
   def lines(path):  # as text
       return Path(path).read_text("utf-8").split()[:10]
   ```
2. Then choose:
   - *small* files at once
   - large ones line by line

| Method | Memory | Speed |
|---|---|--:|
| `read_text` | the whole file | 1.0 |
| iteration | one line | 0.8 |

> Name the encoding, since the default differs between systems.

"""


def long_chat(count):
    turns = [
        Turn(
            "assistant",
            f"Answer {number}. " * 9 + f"\n\n{ANSWER}",
            "A file, so pathlib.",
            (),
            "Model",
            180,
            412.0,
            38.2,
        )
        if number % 2
        else Turn("user", f"Question {number}: how do I read a file in Python?")
        for number in range(count)
    ]
    return Chat(title="Reading files in Python", turns=turns)


def maths_answer(n):
    """Eight formulas, of which none is in the answer of another `n`, so that no cache has them."""
    return rf"""## Solving $x^2 + {n}x = 1$

Take \(a = {n}\) and $b_{{{n}}} = \frac{{1}}{{2}}$, which costs $5 or $10. The roots are
\[
x = \frac{{-{n} \pm \sqrt{{{n}^2 + 4}}}}{{2}}
\]

1. Expand it, where $|x| < {n}$:
   $$\begin{{aligned}} (x + {n})^2 &= x^2 + 2 \cdot {n} x + {n}^2 \\ &\geq 0 \end{{aligned}}$$
2. Then sum $\sum_{{i=1}}^{{{n}}} i^2$, and invert:
   $$\begin{{pmatrix}} {n} & 1 \\ 0 & 1 \end{{pmatrix}}^{{-1}}$$

```python
roots = numpy.roots([1, {n}, -1])
```

Both roots are real, since the discriminant is positive.

"""


def maths_chat(count):
    turns = [Turn("assistant", maths_answer(n)) if n % 2 else Turn("user", f"Solve number {n}.") for n in range(count)]
    return Chat(title="Quadratic equations", turns=turns)


class ScriptedEngine(WebServer):
    """`script(request)` gives the deltas to stream, or an error to refuse with."""

    def __init__(self):
        super().__init__()
        self.script = lambda request: [{"content": "Hello."}]
        self.status = Status(
            State.READY,
            LoadRequest("/scripted.gguf", name="Scripted"),
            address=Endpoint(self.url, "key"),
            files=frozenset({"/scripted.gguf"}),
        )
        handler = self._server.RequestHandlerClass
        handler.do_POST = handler.do_GET

    def serve(self, link):
        supervisor, engine = link.supervisor, EngineRecord(Load(self.status.request), endpoint=self.status.address)
        supervisor._state = SchedulerState({0: RunnerState(self.status, engine)}, status=self.status)
        link.status = self.status
        supervisor._tasks.cancel = lambda _: supervisor.send(ForRunner(0, TaskEnded()))
        link.status_changed.emit(replace(self.status, state=State.LOADING))
        link.status_changed.emit(self.status)

    def _answer(self, handler):
        self.requests.append(request := json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
        deltas, started, count = self.script(request), time.monotonic(), 0
        handler.send_response(400 if isinstance(deltas, dict) else 200)
        handler.send_header("Content-Type", "application/json" if isinstance(deltas, dict) else "text/event-stream")
        handler.end_headers()
        if isinstance(deltas, dict):
            handler.wfile.write(json.dumps({"error": deltas}).encode())
            return
        for count, delta in enumerate(deltas, 1):
            handler.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
            time.sleep(max(started + count * self.pause - time.monotonic(), 0))
        timings = {"prompt_n": 50, "prompt_ms": 100, "predicted_n": count, "predicted_ms": 1000}
        handler.wfile.write(
            f"data: {json.dumps({'choices': [{'finish_reason': 'stop'}], 'timings': timings})}\n\n".encode()
        )
