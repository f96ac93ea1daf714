// A unit of its own, so that it compiles beside the others, and without their extra inlining.
#include "own_sampler.hpp"

namespace stanserve {

std::unique_ptr<sampler> make_own_sampler(const target& model, generator& random, const sampler_settings& settings) {
  return std::make_unique<own_sampler>(model, random, settings);
}

}  // namespace stanserve
