"""Stan itself: the toolchain, programs, their data and their executables."""
