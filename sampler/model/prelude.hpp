// What every model is compiled against. With common.stan, it becomes the precompiled header.
#ifndef STANSERVE_PRELUDE_HPP
#define STANSERVE_PRELUDE_HPP

// With the toolchain's C headers, each of Stan's checks of a value would be a call into the C library.
#include <cmath>
#define STANSERVE_INLINE extern "C" inline __attribute__((gnu_inline, always_inline))
STANSERVE_INLINE int isnan(double x) noexcept { return x != x; }
STANSERVE_INLINE int isinf(double x) noexcept { return (x == HUGE_VAL) - (x == -HUGE_VAL); }
#undef STANSERVE_INLINE

// Boost calls these functions once at the start, so that their tables are filled before any thread needs them, which
// C++ now sees to itself. Every build would compile them, used or not, and take half a second longer.
namespace boost::math::detail {
struct no_initializer {
  static void force_instantiate() {}
};
#define STANSERVE_WITHOUT(name)               \
  template <class T, class Policy>            \
  struct name##_initializer;                  \
  template <class Policy>                     \
  struct name##_initializer<long double, Policy> : no_initializer {};
STANSERVE_WITHOUT(igamma) STANSERVE_WITHOUT(lgamma) STANSERVE_WITHOUT(bessel_k0) STANSERVE_WITHOUT(bessel_k1)
#undef STANSERVE_WITHOUT
template <class T, class Policy, class Tag>
struct owens_t_initializer;
template <class Policy, class Tag>
struct owens_t_initializer<double, Policy, Tag> : no_initializer {};
template <class T>
struct bessel_j1_initializer;
template <>
struct bessel_j1_initializer<long double> : no_initializer {};
}  // namespace boost::math::detail

// Leaves out the observer that gives each of TBB's threads a tape. main.cpp makes the only one.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
#include <stan/model/model_header.hpp>

#include "likelihoods.hpp"

namespace stanserve {

// Starts each piece of a program's own output, so that it cannot pass for the sampler's.
constexpr char print_mark = '\x1e';

template <typename T>
void print(std::ostream* stream, const T& value) {
  *stream << print_mark;
  stan::math::stan_print(stream, value);
}

using stan::math::var;
using stan::model::model_base;
template <typename T>
using column = Eigen::Matrix<T, -1, 1>;

// Stan's model_base_crtp compiles the log density 16 times. CmdStan asks for it in four forms: whole with
// doubles, or up to a constant with gradients, each with or without the Jacobian. Only those are compiled.
template <typename Model, typename T>
T density_of(const model_base& base, bool jacobian, column<T>& theta, std::ostream* out) {
  constexpr bool propto = std::is_same_v<T, var>;
  const Model& model = static_cast<const Model&>(base);
  return jacobian ? model.template log_prob<propto, true, T>(theta, out)
                  : model.template log_prob<propto, false, T>(theta, out);
}

// A model is compiled as two units, side by side. Between them, they define these with the macros below.
var density(const model_base&, bool jacobian, column<var>&, std::ostream*);
double density(const model_base&, bool jacobian, column<double>&, std::ostream*);
void outputs(const model_base&, stan::rng_t&, std::vector<double>& theta, std::vector<double>& values,
             bool transformed, bool generated, std::ostream*);

#define STANSERVE_DENSITY(Model, T)                                                          \
  T density(const model_base& model, bool jacobian, column<T>& theta, std::ostream* out) {   \
    return density_of<Model>(model, jacobian, theta, out);                                   \
  }
#define STANSERVE_OUTPUTS(Model)                                                                              \
  void outputs(const model_base& model, stan::rng_t& rng, std::vector<double>& theta,                         \
               std::vector<double>& values, bool transformed, bool generated, std::ostream* out) {            \
    std::vector<int> unused;                                                                                  \
    static_cast<const Model&>(model).write_array(rng, theta, unused, values, transformed, generated, out);    \
  }

// If set, it receives each point whose outputs are written. An optimiser reveals its own in no other way.
inline std::vector<double>* written_point = nullptr;

// Every evaluation of the gradient in this process, whoever asked for it.
inline uint64_t gradients_evaluated = 0;

// Stan's own, compiled once. These and the methods below are defined in compiled_once.hpp.
[[noreturn]] void rethrow_located(const std::exception&, const char* location);
stan::rng_t create_rng(unsigned int seed, unsigned int chain);

#define STANSERVE_FORMS                                          \
  STANSERVE_FORM(log_prob, false, false, double)                 \
  STANSERVE_FORM(log_prob, false, false, var)                    \
  STANSERVE_FORM(log_prob_jacobian, false, true, double)         \
  STANSERVE_FORM(log_prob_jacobian, false, true, var)            \
  STANSERVE_FORM(log_prob_propto, true, false, double)           \
  STANSERVE_FORM(log_prob_propto, true, false, var)              \
  STANSERVE_FORM(log_prob_propto_jacobian, true, true, double)   \
  STANSERVE_FORM(log_prob_propto_jacobian, true, true, var)

// Answers CmdStan's calls with those functions.
// Its own names end in two underscores, or they would hide the functions of a program.
class compiled_model : public model_base {
  using ints__ = std::vector<int>;

 public:
  using model_base::model_base;

#define STANSERVE_FORM(name, propto, jacobian, T)                \
  T name(column<T>& theta, std::ostream* out) const override;    \
  T name(std::vector<T>& theta, ints__&, std::ostream* out) const override;
  STANSERVE_FORMS
#undef STANSERVE_FORM

  void write_array(stan::rng_t& rng, std::vector<double>& theta, ints__&, std::vector<double>& values,
                   bool transformed = true, bool generated = true, std::ostream* out = nullptr) const override;
  void write_array(stan::rng_t& rng, Eigen::VectorXd& theta, Eigen::VectorXd& values, bool transformed = true,
                   bool generated = true, std::ostream* out = nullptr) const override;
};

// The name that generated code derives from.
template <typename Model>
struct model_base_crtp : compiled_model {
  using compiled_model::compiled_model;
};

}  // namespace stanserve

#endif
