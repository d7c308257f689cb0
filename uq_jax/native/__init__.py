"""A C++ kernel that stands in for a few plain JAX formulas on the CPU."""
