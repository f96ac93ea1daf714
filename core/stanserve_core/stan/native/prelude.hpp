// What every model is compiled against. It becomes the precompiled header.
#ifndef STANSERVE_PRELUDE_HPP
#define STANSERVE_PRELUDE_HPP

// Leaves out the observer that starts TBB to give each thread a tape. main.cpp makes the only one.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
#include <stan/model/model_header.hpp>

namespace stanserve {

// Starts each piece of a program's own output, so that it cannot pass for the sampler's.
constexpr char print_mark = '\x1e';

template <typename T>
void print(std::ostream* stream, const T& value) {
  *stream << print_mark;
  stan::math::stan_print(stream, value);
}

// Stands in for stan::model::model_base_crtp, which compiles the log density 16 times. CmdStan asks
// for it in four forms: whole with doubles, or up to a constant with gradients, each with or without
// the Jacobian. Only those are compiled; asking for another is an error, never a guess.
template <typename Model>
class model_base_crtp : public stan::model::model_base {
  using var = stan::math::var;
  template <typename T>
  using column = Eigen::Matrix<T, -1, 1>;
  using ints = std::vector<int>;

  const Model& model() const { return *static_cast<const Model*>(this); }

  template <bool propto, bool jacobian, typename T>
  T density(column<T>& theta, std::ostream* out) const {
    if constexpr (propto == std::is_same_v<T, var>)
      return model().template log_prob<propto, jacobian, T>(theta, out);
    else
      throw std::logic_error("this form of the log density was not compiled");
  }

  template <bool propto, bool jacobian, typename T>
  T density(std::vector<T>& theta, std::ostream* out) const {
    column<T> copy = Eigen::Map<column<T>>(theta.data(), theta.size());
    return density<propto, jacobian>(copy, out);
  }

 public:
  explicit model_base_crtp(size_t parameters) : model_base(parameters) {}

#define STANSERVE_DENSITY(name, propto, jacobian, T)                         \
  T name(column<T>& theta, std::ostream* out) const override {               \
    return density<propto, jacobian>(theta, out);                            \
  }                                                                          \
  T name(std::vector<T>& theta, ints&, std::ostream* out) const override {   \
    return density<propto, jacobian>(theta, out);                            \
  }
  STANSERVE_DENSITY(log_prob, false, false, double)
  STANSERVE_DENSITY(log_prob, false, false, var)
  STANSERVE_DENSITY(log_prob_jacobian, false, true, double)
  STANSERVE_DENSITY(log_prob_jacobian, false, true, var)
  STANSERVE_DENSITY(log_prob_propto, true, false, double)
  STANSERVE_DENSITY(log_prob_propto, true, false, var)
  STANSERVE_DENSITY(log_prob_propto_jacobian, true, true, double)
  STANSERVE_DENSITY(log_prob_propto_jacobian, true, true, var)
#undef STANSERVE_DENSITY

  void write_array(stan::rng_t& rng, std::vector<double>& theta, ints& unused,
                   std::vector<double>& values, bool transformed = true, bool generated = true,
                   std::ostream* out = nullptr) const override {
    model().write_array(rng, theta, unused, values, transformed, generated, out);
  }

  void write_array(stan::rng_t& rng, Eigen::VectorXd& theta, Eigen::VectorXd& values,
                   bool transformed = true, bool generated = true,
                   std::ostream* out = nullptr) const override {
    std::vector<double> given(theta.data(), theta.data() + theta.size()), written;
    ints unused;
    auto hand_over = [&] { values = Eigen::Map<Eigen::VectorXd>(written.data(), written.size()); };
    try {
      model().write_array(rng, given, unused, written, transformed, generated, out);
    } catch (...) {
      hand_over();  // Callers keep the parameters of a draw whose generated quantities failed.
      throw;
    }
    hand_over();
  }
};

}  // namespace stanserve

#endif
