// What prelude.hpp declares for every model. It is compiled with the driver, and not in each build.
#pragma once

namespace stanserve {

void rethrow_located(const std::exception& error, const char* location) {
  stan::lang::rethrow_located(error, location);
  std::abort();  // Stan's always throws, but does not say so.
}

stan::rng_t create_rng(unsigned int seed, unsigned int chain) { return stan::services::util::create_rng(seed, chain); }

// Asking for a form that was not compiled is an error, never a guess.
template <bool propto, typename T>
T form_of(const model_base& model, bool jacobian, column<T>& theta, std::ostream* out) {
  if (propto != std::is_same_v<T, var>)
    throw std::logic_error("this form of the log density was not compiled");
  gradients_evaluated += propto;
  return density(model, jacobian, theta, out);
}

#define STANSERVE_FORM(name, propto, jacobian, T)                                       \
  T compiled_model::name(column<T>& theta, std::ostream* out) const {                   \
    return form_of<propto>(*this, jacobian, theta, out);                                \
  }                                                                                     \
  T compiled_model::name(std::vector<T>& theta, ints__&, std::ostream* out) const {     \
    column<T> copy = Eigen::Map<column<T>>(theta.data(), theta.size());                 \
    return form_of<propto>(*this, jacobian, copy, out);                                 \
  }
STANSERVE_FORMS
#undef STANSERVE_FORM

void compiled_model::write_array(stan::rng_t& rng, std::vector<double>& theta, ints__&, std::vector<double>& values,
                                 bool transformed, bool generated, std::ostream* out) const {
  if (written_point)
    *written_point = theta;
  outputs(*this, rng, theta, values, transformed, generated, out);
}

void compiled_model::write_array(stan::rng_t& rng, Eigen::VectorXd& theta, Eigen::VectorXd& values, bool transformed,
                                 bool generated, std::ostream* out) const {
  std::vector<double> given(theta.data(), theta.data() + theta.size()), written;
  auto hand_over = [&] { values = Eigen::Map<Eigen::VectorXd>(written.data(), written.size()); };
  try {
    outputs(*this, rng, given, written, transformed, generated, out);
  } catch (...) {
    hand_over();  // Callers keep the parameters of a draw whose generated quantities failed.
    throw;
  }
  hand_over();
}

}  // namespace stanserve
