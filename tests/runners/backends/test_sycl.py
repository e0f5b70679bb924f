"""What the SYCL back end does differently on a GPU, tried on the CPU device."""

from dataclasses import replace

import pytest

from tests.support.kernels import local_device
from tilewright.kernels.plan import Launch, Plan, Pointer, Scalar

pytest.importorskip("dpctl")
from tilewright.runners.backends.sycl import devices, opencl_api
from tilewright.runners.backends.sycl.backend import SyclBackend


class Changed:
    """An object with some attributes replaced."""

    def __init__(self, original, **changes):
        self.__dict__.update(changes, _original=original)

    def __getattr__(self, name):
        return getattr(self._original, name)


@pytest.mark.parametrize(
    ("model", "offered"), [("Intel(R) Arc(TM) 140V GPU", True), ("Intel(R) Data Center GPU Max 1550VG", False)]
)
def test_xmx_is_what_the_driver_offers_whatever_the_name(monkeypatch, model, offered):
    real = devices.usable_devices()[local_device("sycl").index]
    assert "cl_intel_unified_shared_memory" in opencl_api.extensions(real.name)
    monkeypatch.setattr(opencl_api, "extensions", lambda _: ["cl_intel_subgroup_matrix_multiply_accumulate"] * offered)
    assert devices._describe(Changed(real, name=model, is_cpu=False), 0).device.has("xmx") == offered


@pytest.mark.parametrize(("kind", "before"), [("gpu", ["touch", "wait"]), ("cpu", [])])
def test_buffers_are_on_the_gpu_before_the_caches_are_emptied_and_the_time_starts(kind, before):
    local = local_device("sycl")
    backend = SyclBackend(replace(local, device=local.device.model_copy(update={"kind": kind, "cache_bytes": 2**20})))
    (data := backend.allocate(10_000)).fill(7)
    plan = Plan((Launch("clear", (1,), (1,), (Pointer("data"), Scalar(64, "i64"))),))
    call, queue, order = backend.bind(backend._helpers, plan, {"data": data}), backend._queue, []
    call._evict = lambda: order.append("evict")
    call._queue = Changed(
        queue,
        submit_async=lambda kernel, *args: (
            order.append(kernel.get_function_name()) or queue.submit_async(kernel, *args)
        ),
        wait=lambda: order.append("wait") or queue.wait(),
    )
    assert call.time_us(cold=True) > 0
    assert order == [*before, "evict", "clear", "wait"]
    assert data.tolist() == [0] * 64 + [7] * 9936
