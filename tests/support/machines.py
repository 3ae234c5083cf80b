"""Described machines, and plans for them."""

from functools import cache

from elbowroom.app.hardware.machine_file import machine_from_json, read_machine_file
from elbowroom.app.models.catalog import catalog
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.model import Model
from elbowroom.app.models.variants import variant_of
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.catalog_filter import twin_model, uses_head
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support import hollow
from tests.support.commands import REFERENCE_DESKTOP


def reference_desktop():
    return read_machine_file(REFERENCE_DESKTOP)


def catalog_repositories():
    return [*(each.reference for each in catalog()), *(each.twin.reference for each in catalog() if each.twin)]


def card(total, free=None, bandwidth=300, backend="Vulkan", name="Test card", **more):
    free = total if free is None else free
    return {"name": name, "backend": backend, "total_mib": total, "free_mib": free, "bandwidth_gbs": bandwidth, **more}


def machine(*cards, ram=65536, available=None, cores=8, bandwidth=40):
    memory = {"total_mib": ram, "available_mib": available or ram * 0.9, "bandwidth_gbs": bandwidth}
    return machine_from_json({"cpu": {"cores": cores}, "ram": memory, "gpus": list(cards)})


@cache
def variant(shape, quant):
    """As from a hollow file, without the time that writing its vocabulary takes."""
    content = hollow.load_shape(shape)
    return variant_from(content, hollow.tensors(content, quant), f"{shape}-{quant}.gguf")


def variant_from(content, infos, name="model.gguf"):
    keys = {
        f"{content['architecture']}.{k}": tuple(v) if isinstance(v, list) else v for k, v in content["keys"].items()
    }
    tensors = tuple(Tensor(tensor, tuple(sizes), kind, hollow.size_of(sizes, kind)) for tensor, sizes, kind in infos)
    header = Header({"general.architecture": content["architecture"], **keys, **content.get("general", {})}, tensors)
    return variant_of(name, [header], sum(tensor.size for tensor in tensors))


def model(shape, *quants):
    return Model(shape, shape, tuple(variant(shape, quant) for quant in quants or ["Q4_K_M"]))


def plan_listed(listed, situation):
    """Plan a model of one quant. The plan is for its twin where the head is worth its memory."""
    if (twin := twin_model(listed)) and uses_head(plan := plan_variant(twin, twin.variants[0], situation)):
        return plan
    return plan_variant(listed, listed.variants[0], situation)


def plan(of, on, goal=None, **pins):
    return recommend(model(of) if isinstance(of, str) else of, Situation(on, goal or Goal(pins=Pins(**pins)))).best
