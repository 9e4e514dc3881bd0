"""The engines, the router and its policies, all compiled with Numba."""
