"""An Elbowroom that serves from a process of its own, as other programs see it."""

import json
import threading
from contextlib import contextmanager

import httpx2

from tests.support.commands import elbowroom_json, engine_of, engines_of, read_json, started

ENDLESS = {"grammar": 'root ::= "a" root'}


def chat(text="Hello", tokens=2, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, **ENDLESS, **more}


def events_in(text):
    data = (line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: "))
    return [json.loads(each) for each in data if each != "[DONE]"]


class ServedApp:
    def __init__(self, process, env):
        self.process, self.env, self.said = process, env, []
        self.reader = threading.Thread(target=lambda: self.said.extend(process.stderr), daemon=True)
        self.reader.start()
        address = read_json(process.stdout)
        self.url, self.key = address["url"], address["api_key"]
        headers = {"Authorization": f"Bearer {self.key}"}
        self.http = httpx2.Client(base_url=self.url, headers=headers, trust_env=False, timeout=120)

    @property
    def engine(self):
        return engine_of(self.process.pid)

    @property
    def engines(self):
        """Each running engine, by its model's name."""
        return {each.cmdline()[each.cmdline().index("--alias") + 1]: each for each in engines_of(self.process.pid)}

    def loaded(self):
        return {each["model"]: each for each in self.status()["models"] if each["state"] == "ready"}

    def embed(self, model, text="Hello", **more):
        return self.http.post("/v1/embeddings", json={"model": model, "input": text, **more})

    def status(self):
        return self.http.get("/control/status").json()

    def command(self, *words):
        return elbowroom_json(*words, env=self.env)

    def post(self, *arguments, **more):
        return self.http.post("/v1/chat/completions", json=chat(*arguments, **more))

    def ask(self, *arguments, **more):
        reply = self.post(*arguments, **more)
        assert reply.is_success, reply.text
        return reply.json()


@contextmanager
def serving(*arguments, env=None):
    """`arguments` begin with serve or run."""
    with started(arguments[0], "--json", "--port", 0, *arguments[1:], env=env) as process:
        app = ServedApp(process, env)
        try:
            with app.http:
                yield app
        finally:
            process.terminate()
            process.wait(30)
            app.reader.join()
