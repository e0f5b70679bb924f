"""Decides, for a call in a model, whether the measurements show our kernel to be faster than PyTorch's."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tilewright._dispatch.operation import MOST_CALLS, Call, Names, Operation, Options
from tilewright._dispatch.plans import Plans
from tilewright._dispatch.table import Lengths
from tilewright.runners.runtime.arrays import Shape, Signature, library_of
from tilewright.runners.runtime.infer.pytorch import linear, scaled_dot_product_attention
from tilewright.runners.tracing.recorder import allows_tf32

_log = logging.getLogger("tilewright")

Key = tuple[Any, ...]  # a call's names and options, then its tensors' signatures


@dataclass(eq=False, slots=True)
class Decision:
    """What runs for one call, and why."""

    reason: str
    plans: Plans | None = None  # which name the problem, with `lengths`
    lengths: Lengths = ()
    call: Call | None = None  # None leaves the call to PyTorch
    kernel: str | None = None
    vendor_us: float = 0.0  # at least
    saved_us: float = 0.0  # at least, on the device


_UNSTRIDED = Decision("not supported: a tensor without strides")
_signatures = library_of([torch.empty(0, device="cpu")], ["tensor"]).signatures


class Decider:
    """The decisions on one operation, which all call sites share. With `force`, our kernel runs wherever it can."""

    def __init__(self, operation: Operation, force: bool, widths: Callable[..., Hashable]) -> None:
        """`widths` takes the tensors' shapes, and gives what they say apart from the lengths."""
        self._operation, self._force, self._widths = operation, force, widths
        self._decisions: dict[Key, Decision] = {}
        self._refusals: dict[Hashable, Decision] = {}

    def forget(self) -> None:
        self._decisions, self._refusals = {}, {}

    def decide(
        self, names: Names, tensors: Sequence[Any], options: Options, signatures: Sequence[Signature] | None = None
    ) -> Decision:
        """Decide on a call. Whatever goes wrong leaves it to PyTorch. `signatures` stand in for those of fakes."""
        try:
            key = (names, options, *(signatures or _signatures(tensors)))
            return self._decisions.get(key) or self._decide_anew(key, tensors)
        except (AttributeError, RuntimeError):
            return _UNSTRIDED

    def _decide_anew(self, key: Key, tensors: Sequence[Any]) -> Decision:
        decision = self._refusals.get(self._kind(key)) if self._refusals else None
        try:
            decision = decision or self._weigh(key, tensors)
        except Exception as error:  # a model must run whatever the state of the device, the compiler or the store
            if all(all(signature[0]) for signature in key[2:]):  # finding it out at each length would cost too much
                decision = self._refusals[self._kind(key)] = Decision(f"not supported: {error}")
                _log.debug("PyTorch's operation runs instead", exc_info=True)
            else:
                decision = Decision("there is nothing to compute")
        if len(self._decisions) >= MOST_CALLS:
            self._decisions = {}
        self._decisions[key] = decision
        return decision

    def _kind(self, key: Key) -> Hashable:
        """A call without its lengths."""
        types = [(len(signature[0]), signature[2:]) for signature in key[2:]]
        return key[0], key[1], self._widths(*[signature[0] for signature in key[2:]]), *types

    def _weigh(self, key: Key, tensors: Sequence[Any]) -> Decision:
        inference, (lengths, extents, copying_us) = self._operation.infer(key[0], tensors, key[1], key[2:])
        plans, table = inference.plans, inference.plans.table
        if self._force:
            call = partial(inference.launch, plans.best(lengths), extents)
            return Decision("forced", plans, lengths, call, plans.chosen(lengths).family.name)
        cell = table.cell(lengths)
        if not (choice := plans.measured(cell)):
            return Decision(plans.chooser.why_unmeasured(), plans, lengths)
        vendor_us = table.vendor_least_us(lengths, cell)
        if vendor_us <= choice.most_us + copying_us:
            if vendor_us > choice.most_us:
                return Decision("copying its operands would cost more than ours saves", plans, lengths)
            if not vendor_us:
                return Decision("no vendor library was timed beside ours", plans, lengths)
            if choice.measurement and choice.measurement.loses:
                return Decision("the vendor's library was faster", plans, lengths)
            where = "in the measurement" if cell in table.tuned else "this far from a tuned length"
            return Decision(f"ours is not surely faster {where}", plans, lengths)
        if not (sized := plans.sized(choice, lengths)):
            return Decision("the tuned config cannot run here", plans, lengths)
        plans.prepare_tuned_range()
        reason = "measured faster" if cell in table.tuned else "faster, by the lengths tuned nearby"
        call, saved_us = partial(inference.launch, sized, extents), vendor_us - choice.most_us - copying_us
        return Decision(reason, plans, lengths, call, choice.family.name, vendor_us, saved_us)


def linear_call(x: Any, weight: Any, bias: Any) -> tuple[Names, tuple[Any, ...], Options]:
    """Name the tensors and options of `functional.linear` as the operation takes them."""
    options = ("tf32",) if x.dtype is torch.float32 and x.is_cuda and allows_tf32() else ()
    return (("a", "b"), (x, weight), options) if bias is None else (("a", "b", "bias"), (x, weight, bias), options)


def attention_call(q: Any, k: Any, v: Any, mask: Any, *options: Any) -> tuple[Names, tuple[Any, ...], Options]:
    """Name the tensors of `functional.scaled_dot_product_attention` as the operation takes them."""
    return (
        (("q", "k", "v"), (q, k, v), options) if mask is None else (("q", "k", "v", "mask"), (q, k, v, mask), options)
    )


def _linear_widths(x: Shape, *parameters: Shape) -> Hashable:
    return x[-1:], parameters


def _attention_widths(q: Shape, k: Shape, v: Shape, mask: Shape = ()) -> Hashable:
    return q[1::2], k[1::2], v[1::2], q[:1] == k[:1], q[2:3] == (1,), *[side == 1 for side in mask]


_LINEAR, _ATTENTION = Operation(linear), Operation(scaled_dot_product_attention)
# By `force`.
LINEAR = {force: Decider(_LINEAR, force, _linear_widths) for force in (False, True)}
ATTENTION = {force: Decider(_ATTENTION, force, _attention_widths) for force in (False, True)}


def forget() -> None:
    """Drop every decision."""
    for decider in (*LINEAR.values(), *ATTENTION.values()):
        decider.forget()
