"""The packages that both sides need, and the launcher that confines them."""
