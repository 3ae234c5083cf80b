import pytest

from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.report import markdown_report

FAILURE = "CUDA error: out of memory"


@pytest.mark.parametrize(
    "private",
    [
        "hf_" + "Zq7secret" * 4,
        "sk-Zq7secret-0123456789",
        "Authorization: Bearer Zq7secret",
        "--api-key Zq7secret",
        "HF_TOKEN=Zq7secret",
        '"api_key": "a Zq7secret"',
        "api_key=['Zq7secret']",
        "https://me:Zq7secret@example.org/a?token=Zq7secret1",
        "/home/Zq7secret/a.gguf",
        "/Users/Zq7secret/a.gguf",
        r"C:\Users\Ann Zq7secret\new\a.gguf",
        r'{"path": "C:\\Users\\Zq7secret\\a.gguf"}',
        r'{"prompt": "say \"Zq7secret\" twice"}',
        r'msg="{\"inputs\": \"my Zq7secret\"}"',
        '{"inputs": ["one", "Zq7secret"]}',
        '[{"role": "user", "content": "Zq7secret"}]',
        '{"content":"one","text":"Zq7secret"}',
        '{"prompt":"one","api_key":"Zq7secret"}',
        "-p 'tell Zq7secret'",
        "prompt: tell me Zq7secret",
        "Command '['llama-server', '--api-key', 'Zq7secret', '-c', '8']'",
        '["vllm", "--api-key", "one", "Zq7secret"]',
        "['llama-server', '--api-key=Zq7secret']",
        "--api-key one,Zq7secret",
        "--api-key first111 Zq7secret",
        "api_key=['one', 'Zq7secret']",
        "'api_keys': ('one', 'Zq7secret')",
        "api_keys: first111, Zq7secret",
        "allowed keys: ['one', 'Zq7secret']",
        "[('x-api-key', 'Zq7secret')]",
        "os.environ['OPENAI_API_KEY'] = 'Zq7secret'",
        "login(token='Zq7')",
        "Incorrect API key provided: Zq7secret",
    ],
)
def test_a_report_keeps_the_cause_and_nothing_private(private):
    for line in (f"{FAILURE} {private}", f"{private} {FAILURE}", f"{'word ' * 90}{private} {FAILURE}"):
        report = markdown_report(diagnose(line))
        assert "Zq7" not in report and "out of memory" in report.split("```")[1]


def test_ordinary_figures_and_paths_stay():
    line = f"{FAILURE} n_tokens = 512, max_new_tokens: 100, key=general.alignment /models/a.gguf"
    assert line in markdown_report(diagnose(line))


def test_escaped_letters_are_read_up_to_an_escape_that_is_none():
    assert f"{FAILURE} 中文" in markdown_report(diagnose(rf"{FAILURE} \u4e2d\u6587\u00a9 \u4e2d\u4e"))


def test_a_line_cannot_close_its_code_block():
    assert f"````text\n``` {FAILURE} <b>\n````" in markdown_report(diagnose(f"``` {FAILURE} <b>\x07"))


def test_a_key_in_a_command_of_several_lines_is_removed():
    report = markdown_report(diagnose("llama-server -ngl 8 \\\n  --api-key \\\n  Zq7secret -c 512"))
    assert "Zq7" not in report and "-c 512" in report


def test_a_clue_in_a_hidden_name_is_still_judged():
    found = diagnose(r"gguf_init_from_file: failed to open GGUF file 'C:\Users\Jürgen\a.gguf'")
    assert found.findings[0].id == "path_not_ascii" and "Jürgen" not in markdown_report(found)
    assert diagnose(r"failed to open GGUF file 'C:\Users\Ann\a.gguf' ü").findings[0].id == "model_not_found"


def test_a_quoted_reason_is_no_prompt():
    assert FAILURE in markdown_report(diagnose(f'failed to process prompt: "{FAILURE}"'))
    assert diagnose(f'Failed to parse input: "{FAILURE}"').shortage is None
