"""`TensorArrayModule`: makes a `TensorArray` part of a module's state."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ext._core import arguments
from torch_ext.tensor_array import TensorArray, stores
from torch_ext.tensor_array.fixed import FixedStore

_NAME = "TensorArrayModule"


class TensorArrayModule(torch.nn.Module):
    """Owns an array, so that `state_dict`, `load_state_dict`, `to` and export see it.

    An array with a capacity becomes the buffers `buffer` and `length`. Any other is saved as
    `length` and one entry for each element. A failed load leaves the array unchanged.

    Args:
        array: The array to own, which is not copied. Afterwards, use the module's `array`.

    Raises:
        RuntimeError: `array` is not a `TensorArray`.

    Example:
        >>> model = torch.nn.Module()
        >>> model.history = torch_ext.TensorArrayModule(torch_ext.TensorArray((2,), capacity=8))
        >>> model.history.array.append(torch.ones(2))
        >>> list(model.state_dict()), model.double().history.array[0]
        (['history.buffer', 'history.length'], tensor([1., 1.], dtype=torch.float64))
    """

    buffer: Tensor
    length: Tensor

    def __init__(self, array: TensorArray) -> None:
        super().__init__()
        if not isinstance(array, TensorArray):
            raise RuntimeError(
                f"{_NAME}: array is {arguments.describe(array)}; it must be a TensorArray"
            )
        store = array._store
        self._growing = None if isinstance(store, FixedStore) else array
        if isinstance(store, FixedStore):
            self.register_buffer("buffer", store.buffer)
            self.register_buffer("length", store.length)

    @property
    def array(self) -> TensorArray:
        """The array. Read this again after `to` or a tracer has replaced the module's buffers."""
        if self._growing is None:
            return TensorArray._from_tensors(self.buffer, self.length)
        return self._growing

    def reset_parameters(self) -> None:
        """Empties the array, also after `to_empty` has left its memory undefined."""
        if self._growing is None:
            self.buffer.zero_()
            self.length.zero_()
        else:
            array = self._growing
            array._store = stores.new_store(array._store.shape, None, array.dtype, array.device)

    def extra_repr(self) -> str:
        return repr(self.array)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        if self._growing is not None:
            with self._growing._lock():
                self._growing._store = self._growing._store.map(fn)
            return super()._apply(fn, *args, **kwargs)
        buffer, length = self.buffer, self.length
        super()._apply(fn, *args, **kwargs)
        # A cast may replace only one of the two buffers. An array obtained before the cast must
        # share both with the module or neither, or its contents and length would disagree.
        if self.buffer is buffer:
            self.length = length
        elif self.length is length or self.length.dtype != length.dtype:
            self.length = length.to(self.buffer.device, copy=True)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._growing is not None:
            with self._growing._lock():
                destination[f"{prefix}length"], elements = self._growing.length, self._growing[:]
            for slot, element in enumerate(elements):
                destination[f"{prefix}{slot}"] = element if keep_vars else element.detach()

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {key[len(prefix) :]: x for key, x in state_dict.items() if key.startswith(prefix)}
        assigns = local_metadata.get("assign_to_params_buffers", False)
        try:
            names = self._names_to_load(given)
            if missing := [prefix + name for name in names if name not in given]:
                missing_keys.extend(missing)
            elif self._growing is None:
                self._check_fits(given["buffer"], given["length"])
                # When assigning, clone both. Otherwise the module could go on sharing the length
                # with the source after a cast had replaced its buffer.
                if assigns:
                    state_dict = {prefix + name: given[name].clone() for name in names}
                lists: Any = missing_keys, [], error_msgs
                super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *lists)
            else:
                _replace_elements(
                    self._growing, given["length"], [given[x] for x in names[1:]], assigns
                )
        except RuntimeError as error:
            error_msgs.append(f"{_NAME} '{prefix.removesuffix('.')}': {error}")
        else:
            unexpected_keys.extend(prefix + name for name in sorted(given.keys() - set(names)))

    def _names_to_load(self, given: dict[str, Any]) -> list[str]:
        if self._growing is None:
            return ["length", "buffer"]
        if "length" not in given:
            return ["length"]
        _check_length(given["length"])
        # A length above the number of keys is capped, and the first missing key is still reported.
        count = min(int(given["length"]), len(given))
        return ["length", *map(str, range(count))]

    def _check_fits(self, buffer: Any, length: Any) -> None:
        if not isinstance(buffer, Tensor) or buffer.shape != self.buffer.shape:
            raise RuntimeError(
                f"buffer is {arguments.describe(buffer)}; "
                f"it must have shape {list(self.buffer.shape)}"
            )
        _check_length(length)
        if not length.is_meta and length > len(buffer):
            raise RuntimeError(f"length is {int(length)}, above the capacity, {len(buffer)}")


def _check_length(length: Any) -> None:
    if not isinstance(length, Tensor) or length.dim() != 0 or length.dtype != torch.int64:
        raise RuntimeError(
            f"length is {arguments.describe(length)}; it must be int64 with shape []"
        )
    if not length.is_meta and length < 0:
        raise RuntimeError(f"length is {int(length)}; it must not be negative")


def _replace_elements(
    array: TensorArray, length: Tensor, elements: list[Any], assigns: bool
) -> None:
    """Like buffers, the elements are cast to the array's dtype and device unless `assigns`."""
    for slot, element in enumerate(elements):
        if not isinstance(element, Tensor):
            raise RuntimeError(f"{slot} is {arguments.describe(element)}; it must be a tensor")
    dtype, device = array.dtype, array.device
    if assigns:
        dtype, device = elements[0].dtype if elements else dtype, length.device
    store = stores.new_store(array._store.shape, None, dtype, device)
    store.extend("load_state_dict", [x.detach().to(device=device, dtype=dtype) for x in elements])
    array._store = store
