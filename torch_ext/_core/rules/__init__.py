"""Helpers for the rules that operators register: decomposition, fusion, vmap and DTensor."""
