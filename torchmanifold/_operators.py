"""Let ``torch.compile`` capture kernels that it cannot look into. Eager calls bypass all this."""

import functools
from collections.abc import Callable
from typing import Any, List, TypeVar, cast  # noqa: UP035

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Tensors = List[Tensor]  # noqa: UP006  # the one spelling that torch 2.6 makes a schema from

_LIBRARY = torch.library.Library("torchmanifold", "DEF")


def opaque(shapes: Callable[..., Any]) -> Callable[[Function], Function]:
    """A step with no gradient. ``shapes`` takes its arguments, and returns empty results."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def contiguous(*arguments: Any) -> Any:
            with torch.inference_mode(False), torch.no_grad():  # a kernel may use autograd inside
                results = function(*arguments)
            if isinstance(results, Tensor):
                return results.contiguous()
            return [result.contiguous() for result in results]

        name = _define(function, contiguous, "CompositeExplicitAutograd")
        torch.library.register_fake(f"torchmanifold::{name}", shapes, lib=_LIBRARY)
        return _routed(function, name)

    return decorate


def composite(function: Function) -> Function:
    """A step that the compiler follows by running it, and not by reading its bytecode."""
    return _routed(function, _define(function, function, "CompositeImplicitAutograd"))


def _define(function: Function, implementation: Callable[..., Any], key: str) -> str:
    name = function.__name__.strip("_")
    _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=()))
    _LIBRARY.impl(name, implementation, key)
    return name


def _routed(function: Function, name: str) -> Function:
    operator = getattr(torch.ops.torchmanifold, name).default

    @functools.wraps(function)
    def call(first: Tensor, *rest: Any) -> Any:
        traced = torch.compiler.is_compiling() or type(first) is not Tensor
        return (operator if traced else function)(first, *rest)

    return cast(Function, call)
