"""Run a call on torch's fake tensors, which take any size and device, and symbolic sizes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import fake_tensor as fakes

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.frameworks._torch.dispatch_modes import corrections
from guardcache.frameworks._torch.sizes import Sizes
from guardcache.frameworks._torch.trial import Trial
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference


def infer(call: Call) -> Inference:
    # Metas do not say which tensors are leaves, and each kind refuses some changes.
    as_leaves, may_be_unknown = True, False
    while True:
        try:
            return _FakeTrial(call, as_leaves, may_be_unknown).run()
        except (CannotCaptureError, NotSupportedTensorArgumentError):
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {error}".partition("\n")[0]
            is_dynamic = isinstance(error, fakes.DynamicOutputShapeException)
            if is_dynamic and not may_be_unknown:
                may_be_unknown = True
            elif "leaf" in failure and as_leaves:
                as_leaves = False
            elif may_be_unknown or isinstance(error, fakes.DataDependentOutputException):
                what = type(call.layer.layer).__name__ if call.layer else call.op.name
                raise CannotCaptureError(f"`{what}` needs the contents of a tensor") from None
            else:
                break
    raise NotSupportedTensorArgumentError(failure, next(reversed(call.numbers), None))


class _FakeTrial(Trial):
    def __init__(self, call: Call, as_leaves: bool, may_be_unknown: bool) -> None:
        sizes = Sizes(call.metas.values(), may_be_unknown)
        super().__init__(call, as_leaves, sizes)
        self._mode = fakes.FakeTensorMode(allow_fallback_kernels=False, shape_env=sizes.env)

    def make(self, shape: Any, strides: Any, dtype: Any, device: Any) -> Any:
        with self._mode:
            if strides is None:
                return torch.empty(shape, dtype=dtype, device=device)
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._mode, corrections(self._call.op.name):
            yield
