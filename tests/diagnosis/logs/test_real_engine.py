"""What the real llama.cpp prints."""

import socket
import subprocess

import pytest

from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.shortage import Buffer

LAST_LINES = ("listening on http", "exiting due to", "common_init_from_params: failed", "error: invalid argument")


def output_of(*arguments, **options):
    """On a busy computer, llama.cpp can end before its logging thread has written the last lines."""
    outputs = (one_run(*arguments, **options) for _ in range(20))
    return next(output for output in outputs if any(line in output for line in LAST_LINES))


def one_run(engine, model, *flags, env=None, port=0):
    """Until it ends or serves."""
    command = [engine.server, "-m", model, "--port", str(port), "--no-warmup", "--fit", "off", *flags]
    lines = []
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as server:
        for line in server.stdout:
            lines.append(line)
            if "listening on http" in line:
                server.kill()
    return "".join(lines)


@pytest.mark.each_engine
def test_files_flags_and_ports(engine, real_model, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(real_model.read_bytes()[:20_000_000])
    assert diagnose(output_of(engine, cut)).cause == "damaged_file"
    assert diagnose(output_of(engine, real_model, "--no-such-flag")).cause == "bad_setting"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert diagnose(output_of(engine, real_model, port=taken.getsockname()[1])).cause == "port_in_use"


@pytest.mark.parametrize(
    ("card", "flags", "cause", "buffer"),
    [
        ("1024", "-ngl 99 -c 512 -lv 4", "healthy", None),
        ("1024", "-ngl 9 -c 512 -lv 4", "partial_offload", None),
        ("1024:game=960", "-ngl 99 -c 512", "gpu_out_of_memory", Buffer.WEIGHTS),
        ("1024:game=500", "-ngl 99 -c 32768 -np 4", "gpu_out_of_memory", Buffer.CONTEXT),
        ("1024:game=500", "-ngl 99 -c 4096 -b 4096 -ub 4096 -fa off", "gpu_out_of_memory", Buffer.SCRATCH),
    ],
)
@pytest.mark.each_engine
def test_on_the_simulated_card(engine, real_model, desktop, card, flags, cause, buffer):
    found = diagnose(output_of(engine, real_model, *flags.split(), env=desktop(card).env))
    assert found.cause == cause
    assert (found.shortage and (found.shortage.buffer, found.shortage.device)) == (buffer and (buffer, "Vulkan0"))


@pytest.mark.each_engine
def test_a_default_log_of_a_split_model_gets_no_all_clear(engine, real_model, desktop):
    found = diagnose(output_of(engine, real_model, "-ngl", "9", "-c", "512", env=desktop("1024").env))
    assert found.cause in ("unknown", "partial_offload") and "`-lv 4`" in found.findings[0].fix
