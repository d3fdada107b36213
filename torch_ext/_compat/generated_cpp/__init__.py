"""Corrects the C++ that AOTInductor and `cpp_wrapper` write for our operators."""

from torch_ext._compat.generated_cpp import (
    checked_calls,
    encoded_calls,
    list_of_one,
    plain_scalars,
    stable_calls,
    written_buffers,
)


def correct_inductor() -> None:
    encoded_calls.encode_calls_that_cannot_be_passed()
    plain_scalars.pass_scalars_explicitly()
    stable_calls.avoid_the_stable_dispatcher()
    checked_calls.check_the_status_of_calls()
    list_of_one.unpack_lists_of_one()
    written_buffers.keep_written_buffers_variable()
