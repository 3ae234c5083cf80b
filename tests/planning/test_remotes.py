from dataclasses import replace

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.flags import llama_args
from elbowroom.app.hardware.machine_file import machine_from_json, machine_to_json
from elbowroom.app.hardware.remote import parse_address
from elbowroom.app.planning.speed.network import links_of, load_seconds
from elbowroom.app.planning.wording.limits import decode_limit
from elbowroom.app.store.schema import BadValue
from tests.support.machines import card, machine, plan

EIGHT = "llama-3.1-8b"


def device_args(plan):
    args = llama_args(plan)
    return [word for flag in ("--rpc", "--device") if flag in args for word in (flag, args[args.index(flag) + 1])]


def remote(total, port=5001, bandwidth=None, trip=0.3, network=110, **link):
    way = {"address": f"127.0.0.1:{port}", "round_trip_ms": trip, "bandwidth_mbs": network, **link}
    fast = {"fp32_tflops": 20} if bandwidth else {}
    return card(total, backend="RPC", name=None, bandwidth=bandwidth, network=way, **fast)


@pytest.mark.parametrize(
    "text",
    ["", "box", "box:", ":1", "box:0", "box:65536", "a:1,b:2", "-x:1", "a b:1", "http://a:1", "[::1]:1", "0.0.0.0:1",
     "1.2.3:4", "300.1.1.1:4", "a..b:1", "bøx:1", "a:\u0661"],
)  # fmt: skip
def test_a_bad_address_is_refused(text):
    with pytest.raises(Problem):
        parse_address(text)


def test_an_address_has_one_spelling():
    assert parse_address(" Attic-PC.local:05005\n") == "attic-pc.local:5005"


def test_a_machine_file_keeps_another_computer():
    described = machine(card(4096), remote(16384, index=1, devices=2))
    assert machine_from_json(machine_to_json(described)).gpus[1] == described.gpus[1]
    with pytest.raises(BadValue, match=r"gpus\[0\]\.network\.address"):
        machine(remote(1024, address="a,b"))


@pytest.mark.parametrize("cards", [(), (card(4096),), (card(24576),)])
def test_a_computer_that_does_not_help_changes_nothing(cards):
    alone, joined = plan(EIGHT, machine(*cards)), plan(EIGHT, machine(*cards, remote(32768)))
    assert (joined.settings, joined.speed.decode) == (alone.settings, alone.speed.decode)
    assert "--rpc" not in device_args(joined)


def test_a_slow_computer_takes_only_what_does_not_fit_here():
    here = {"ram": 4096, "available": 2300}
    assert not plan(EIGHT, machine(card(3072), **here)).fits
    joined = plan(EIGHT, machine(card(3072), remote(32768, bandwidth=5), **here))
    assert joined.fits
    assert set(joined.settings.placement.gpus) == {0, 1}
    assert joined.memory.host.buffers.weights > 1e9
    assert device_args(joined)[:2] == ["--rpc", "127.0.0.1:5001"]
    assert "each start sends" in decode_limit(joined).detail


def test_a_fast_computer_is_used_unless_the_network_costs_more():
    assert links_of(plan(EIGHT, machine(card(4096), remote(16384, bandwidth=500))))
    assert not links_of(plan(EIGHT, machine(card(4096), remote(16384, bandwidth=500, trip=150))))


def test_the_network_is_in_every_prediction():
    def pinned(**link):
        return plan(EIGHT, machine(remote(16384, bandwidth=500, **link)), n_gpu_layers=33)

    cable, far, narrow = pinned(), pinned(trip=20), pinned(network=5)
    assert far.speed.decode.value < cable.speed.decode.value / 2
    assert decode_limit(far).headline == "Writing is limited by the network."
    assert sum(far.speed.token_time.parts().values()) == pytest.approx(far.speed.token_time.total)
    assert narrow.speed.prefill.value < cable.speed.prefill.value / 2
    assert load_seconds(narrow) == pytest.approx(22 * load_seconds(cable))


def test_devices_are_numbered_among_the_servers_that_are_used():
    gpus = remote(8192, 5001), remote(8192, 5002, index=1, devices=2), remote(8192, 5003)
    split = plan(EIGHT, machine(*gpus), tensor_split=(0, 1, 1), n_gpu_layers=33)
    assert device_args(split) == ["--rpc", "127.0.0.1:5002,127.0.0.1:5003", "--device", "RPC1,RPC2"]


def test_a_machine_files_address_is_not_contacted_where_a_card_stands_in():
    made = plan(EIGHT, machine(remote(16384)), n_gpu_layers=33)
    here = replace(made.situation.machine, gpus=(replace(made.situation.machine.gpus[0], device="Vulkan0"),))
    assert device_args(replace(made, situation=replace(made.situation, machine=here))) == ["--device", "Vulkan0"]
