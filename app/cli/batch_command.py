"""Implements `elbowroom batch`, which answers a file of prompts."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.prompts import Prompt, Record
from elbowroom.app.batch.running import SameJob, answer_all, open_batch
from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.live import LiveView
from elbowroom.app.cli.plan_commands import model_of
from elbowroom.app.cli.run_command import load_request, require_ready
from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.common.units import count_text
from elbowroom.app.models.model import Model
from elbowroom.app.session.status import State, Status

_USUAL_SLOTS = 4


def batch_command(options: argparse.Namespace) -> None:
    output = options.output or options.prompts.with_name(f"{options.prompts.stem}.answers.jsonl")
    client, asked = Client(engine=options.engine), (goal_of(options), options.n_predict, options.mmproj)
    with ProgressLine() as line, open_batch(options.prompts, output, *asked, Job(line.show)) as (prompts, answers, job):
        say_how_it_was_read(options.prompts, prompts.encoding, prompts.unused_keys, line)
        model = job.narrowed(model_of(options.model, options, client.home, Job(line.show)).writing())
        if unrecorded := job.earlier.unrecorded:
            line.clear()
            say(f"Note: {output} has {count_text(unrecorded, 'older answer')} of unknown model and settings.")
            say("They are kept. To have them answered again, name another file with -o.")
        for prompt in (each for each in prompts if not each.request):
            _keep(prompt.record(error=prompt.error), answers, line)
        left = [each for each in prompts if each.request and not answers.is_answered(each)]
        # Only the downloaded file can show that it is the same model as before.
        if left or (job.earlier.has_maker and not model.variants[0].path):
            _answer(left, len(prompts), answers, client, options, line, job, model)
    failed = [{"line": each["line"], "error": each["error"]} for each in answers.records.values() if "error" in each]
    answered = len(prompts) - len(failed)
    if options.json:
        outcome = {"output": str(output.absolute()), "answered": answered, "failed": failed}
        print_json(outcome | {"encoding": prompts.encoding, "unused_keys": prompts.unused_keys})
    else:
        print(printable(f"{count_text(answered, 'answer')} in {output}"))
    if failed:
        what = f"{len(failed)} of {len(prompts)} lines got no answer, the first at line {failed[0]['line']}."
        raise Problem(what, "Mend them and run the same command: only those are asked again.")


def say_how_it_was_read(path: Path, encoding: str | None, unused: Sequence[str], line: ProgressLine) -> None:
    line.clear()
    if encoding:
        say(f"Note: {path} is not Unicode, so it was read as {encoding}. If that is wrong, save it as UTF-8.")
    if unused:
        names = one_line(", ".join(f'"{key}"' for key in unused), 400)
        say(f"Note: these keys or columns of {path} are not used: {names}.")


def _keep(record: Record, answers: Answers, line: ProgressLine) -> None:
    answers.add(record)
    if "error" in record:
        line.clear()
        say(f"Error: line {record['line']} {record['error']}")


def _answer(
    left: Sequence[Prompt],
    total: int,
    answers: Answers,
    client: Client,
    options: argparse.Namespace,
    line: ProgressLine,
    same_job: SameJob,
    model: Model,
) -> None:
    job = Job(line.show)
    if options.parallel is None and options.ctx_size is None:
        options.parallel = min(_USUAL_SLOTS, len(left) or 1)
    # A recovery must not change the file halfway through.
    request = replace(load_request(options, client, job, model)[0], any_quant=False, one_off=True)
    view, done = LiveView(line, serving=False), 0
    with closing(client):
        (supervisor := client.supervisor).share_by(client.saved_room_rules())
        events = supervisor.subscribe(lambda event: view.show(event) if isinstance(event, Status) else None)
        supervisor.watch(False)
        supervisor.load(request, model)
        status, started = require_ready(supervisor.wait(State.READY)), time.monotonic()
        events.flush()
        assert status.plan
        maker, first_plan = same_job.maker(status.plan.variant, job), status.plan

        def on_record(record: Record) -> None:
            nonlocal done
            if "text" in record:
                context_size = (supervisor.status.plan or first_plan).settings.context.per_slot
                used = (record["prompt_tokens"] or 0) + (record["answer_tokens"] or 0)
                record = maker.stamp(record, record["finish_reason"] == "length" and used >= context_size - 1)
            _keep(record, answers, line)
            done += 1
            remaining = len(left) - done
            seconds = (time.monotonic() - started) / done * remaining
            line.show(Progress("Answering", total - remaining, total, "lines", seconds or None))

        line.show(Progress("Answering", total - len(left), total, "lines"))
        job.run(answer_all(supervisor, left, status.plan.settings.context.slots, options.n_predict, on_record))
