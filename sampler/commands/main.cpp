// The entry point of every model's executable, and the parts of it that need Stan's headers.
//
//   method=chains   advances chains a segment at a time, as the worker asks (segments.hpp),
//                   and searches for modes that they have missed (search.hpp)
//   method=replay   runs the later blocks on given draws (replay.hpp)
//   anything else   is CmdStan's own command (cmdstan.cpp), which a build with threads leaves out
#include <malloc.h>

#include "model/prelude.hpp"
// The prelude must come first.
#include "model/compiled_once.hpp"
#include "model/memory.hpp"
#include "model/regression.hpp"
#include "replay.hpp"
#include "segments.hpp"

int main(int argc, const char* argv[]) {
  // Otherwise a model's large temporaries go back to the kernel after each gradient, and fault in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  stan::math::ChainableStack tape;
  try {
    stanserve::arguments given(argc, argv);
    if (given["method"] == "chains")
      return stanserve::serve_segments(given);
#ifdef STAN_THREADS
    throw std::invalid_argument("a build with threads only samples");
#else
    return given["method"] == "replay" ? stanserve::replay(given) : stanserve::run_cmdstan(argc, argv);
#endif
  } catch (const std::exception& error) {
    stanserve::exit_with(error, EXIT_FAILURE);
  }
}
