"""Tests that need no toolchain and no service, which `make check` runs."""
