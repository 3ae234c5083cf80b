import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.buffers import HOST, logged_loads, projection
from elbowroom.app.engine.server_output import without_model_text
from elbowroom.app.planning.memory.allocation import Buffers
from tests.support.loads import loaded_mib

# A CUDA load has buffer types that the simulated card lacks.
LOAD = """\
0.01.002.003 I load_tensors:   CPU_Mapped model buffer size =  4000.00 MiB
0.01.002.003 I load_tensors:   CPU_REPACK model buffer size =   100.00 MiB
0.01.002.003 I load_tensors:        CUDA0 model buffer size =  2000.00 MiB
0.01.002.003 I llama_context:  CUDA_Host  output buffer size =     1.00 MiB
0.01.002.003 I llama_kv_cache:      CUDA0 KV buffer size =   200.00 MiB
0.01.002.003 I llama_kv_cache:      CUDA0 KV buffer size =    30.00 MiB
0.01.002.003 I llama_memory_recurrent:        CPU RS buffer size =    50.00 MiB
0.01.002.003 I sched_reserve:      CUDA0 compute buffer size =   300.00 MiB
0.01.002.003 I sched_reserve:  CUDA_Host compute buffer size =    20.00 MiB
0.01.002.003 I sched_reserve: graph nodes  = 1000
"""
TABLE = """\
common_memory_breakdown_print: | memory breakdown [MiB] | total   free    self   model   context   compute    unaccounted |
common_memory_breakdown_print: |   - CUDA0 (RTX 3060)   | 12287 = 11000 + (2530 =  2000 +     230 +     300) +       -1243 |
common_memory_breakdown_print: |   - Host               |                   170 =   100 +      50 +      20                |
"""  # noqa: E501
EXPECTED = {"CUDA0": Buffers(2000 * MIB, 230 * MIB, 300 * MIB), HOST: Buffers(100 * MIB, 50 * MIB, 20 * MIB)}


def test_a_log_and_a_table_give_the_same_buffers():
    assert logged_loads(LOAD) == [EXPECTED]
    assert projection(TABLE) == EXPECTED


def test_each_model_in_a_log_is_a_load_and_an_unfinished_one_is_none():
    assert logged_loads(LOAD * 2 + LOAD.partition("sched_reserve")[0]) == [EXPECTED, EXPECTED]
    assert projection(TABLE.rpartition("common_")[0]) is None


def test_only_the_models_own_text_is_taken_out_of_a_log():
    name = f"print_info: general.name = a\n{LOAD}print_info: max token length = 7\n"
    template = f"init: chat template, example_format: '\n{LOAD}'\ninit: chat template, thinking = 0\n"
    assert logged_loads(without_model_text(name + LOAD + template)) == [EXPECTED]


def test_the_probe_finds_whether_the_engine_reserves_logits_for_a_whole_batch(engine, desktop, hollow):
    flags = ("-c", 2048, "-b", 2048, "-ub", 2048, "-ngl", 99, "-np", 1, "-fa", "on")
    (buffers,) = loaded_mib(hollow("llama-3.2-1b"), flags, desktop("4096").env).values()
    logits = 2048 * 128256 * 4 / MIB
    assert buffers[2] == pytest.approx(logits, rel=0.1) if engine.traits.all_logits else buffers[2] < logits / 2
