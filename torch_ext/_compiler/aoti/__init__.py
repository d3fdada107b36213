"""Corrects the C++ that AOTInductor and `cpp_wrapper` generate for our operators."""
