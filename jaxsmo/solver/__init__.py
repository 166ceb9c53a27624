"""SMO in JAX. Read `pair` first, then `inner`, `rounds`, `shrinking`, `check` and `outer`."""
