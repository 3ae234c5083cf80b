from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.request_log import RequestLog, ServedRequest
from elbowroom.app.serving.overview import CurrentModel, served_row
from elbowroom.app.session.status import Status

READ = Reading(1, 0, Phase.IDLE, 100, 0, 100, 0.5, writes=False)
WRITTEN = Reading(2, 0, Phase.IDLE, 100, 0, 100, 0.5, 11, 1.0)


def test_mingled_floods_are_counted_and_hide_no_other_request():
    log = RequestLog()
    for _ in range(2):
        log.add(ServedRequest("curl", "chat", "/v1/chat/completions", WRITTEN))
    for _ in range(1000):
        log.add(ServedRequest("indexer", "vectors", "/v1/embeddings", READ))
        log.add(ServedRequest("editor", "gone", "/infill", failure="No such model."))
    assert [served_row(each)[1:] for each in log.runs] == [
        ("editor", "gone", "Failed 1,000 times: No such model.", "—", "—"),
        ("indexer", "vectors", "Answered 1,000 times", "200", "—"),
        *[("curl", "chat", "Wrote 11 tokens", "200", "10")] * 2,
    ]


def test_an_answer_that_outlasts_its_models_turn_is_not_the_next_models():
    current = CurrentModel()
    assert current.owns(Reading(2, 0))
    assert [current.changes_with(Status(runner=5)) for _ in range(2)] == [True, False]
    assert (current.owns(WRITTEN), current.owns(Reading(3, 0))) == (False, True)
