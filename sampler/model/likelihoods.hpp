// Quicker forms of Stan's regression likelihoods, which any program's calls are sent to.
//
// They serve the usual argument types, when a gradient is wanted. Whatever they decline, such as an invalid argument or
// a density that is not finite, goes to Stan's own function, so errors and limits are Stan's. See regression.hpp.
#pragma once
#include <optional>

namespace stanserve::quick {

using stan::math::var;

// Numbers, or variables, that lie side by side. One stands for every row.
struct operand {
  const double* numbers = nullptr;
  const var* variables = nullptr;
  Eigen::Index size = 0;

  double operator[](Eigen::Index i) const { return variables ? variables[i].val() : numbers[i]; }
};

enum class family { normal, logit, poisson, negative_binomial };

// The linear predictor is x * slopes + intercepts + z * effects, where z is in compressed rows that count from 1.
struct regression {
  family kind;
  bool drops_constants;
  const std::vector<int>* counts = nullptr;
  const std::vector<int>* trials = nullptr;  // One for each row, if there are none.
  operand y, scale, x, slopes, intercepts, z, effects;
  const std::vector<int>* z_columns = nullptr;
  const std::vector<int>* z_starts = nullptr;
};

std::optional<var> log_likelihood(const regression&);

// A likelihood's argument becomes these if it is written as `a + x * b` or `offsets + csr_matrix_times_vector(...)`.
// They only note their operands, so no row needs a variable of its own. `for_stan` works them out after all.
template <typename X, typename Slopes>
struct dense_product {
  const X& x;
  const Slopes& slopes;
};

template <typename Values, typename Effects>
struct sparse_product {
  int rows, columns;
  const Values& values;
  const std::vector<int>&z_columns, &z_starts;
  const Effects& effects;
};

template <typename Left, typename Right>
struct sum_of {
  const Left& left;
  const Right& right;
};

template <typename X, typename Slopes>
dense_product<X, Slopes> multiply(const X& x, const Slopes& slopes) {
  return {x, slopes};
}

template <typename Values, typename Effects>
sparse_product<Values, Effects> csr_matrix_times_vector(int rows, int columns, const Values& values,
                                                        const std::vector<int>& z_columns,
                                                        const std::vector<int>& z_starts, const Effects& effects) {
  return {rows, columns, values, z_columns, z_starts, effects};
}

template <typename Left, typename Right>
sum_of<Left, Right> add(const Left& left, const Right& right) {
  return {left, right};
}

template <typename T>
const T& for_stan(const T& argument) {
  return argument;
}

template <typename X, typename Slopes>
auto for_stan(const dense_product<X, Slopes>& product) {
  return stan::math::eval(stan::math::multiply(product.x, product.slopes));
}

template <typename Values, typename Effects>
auto for_stan(const sparse_product<Values, Effects>& p) {
  return stan::math::csr_matrix_times_vector(p.rows, p.columns, p.values, p.z_columns, p.z_starts, p.effects);
}

template <typename Left, typename Right>
auto for_stan(const sum_of<Left, Right>& sum) {
  const auto& left = for_stan(sum.left);
  const auto& right = for_stan(sum.right);
  return stan::math::eval(stan::math::add(left, right));
}

// Keeps an argument as an operand for as long as it lasts, and evaluates it if it is an expression.
template <typename T>
struct held : operand {
  using plain = std::conditional_t<stan::is_eigen<T>::value, stan::plain_type_t<T>, stan::return_type_t<T>>;
  static constexpr bool is_stored = std::is_same_v<T, plain> || std::is_same_v<T, Eigen::Map<plain>>;
  std::conditional_t<is_stored, const T&, const plain> value;

  explicit held(const T& argument) : value(argument) {
    if constexpr (stan::is_eigen<T>::value)
      point_to(value.data()), size = value.size();
    else
      point_to(&value), size = 1;
  }
  held(const held&) = delete;
  void point_to(const double* first) { numbers = first; }
  void point_to(const var* first) { variables = first; }
};

template <typename T>
constexpr bool is_column = stan::is_eigen_col_vector<T>::value;
template <typename T>
constexpr bool is_counts = std::is_same_v<T, std::vector<int>>;
template <typename T>
constexpr bool is_design = stan::is_eigen_matrix_dynamic<T>::value && !stan::is_autodiff_v<T>;
template <typename T>
constexpr bool is_intercept = is_column<T> || stan::is_stan_scalar<T>::value;
template <typename Offsets, typename Values, typename Effects>
constexpr bool is_intercept<sum_of<Offsets, sparse_product<Values, Effects>>> =
    is_intercept<Offsets> && is_column<Effects> && is_column<Values> && !stan::is_autodiff_v<Values>;
template <typename X, typename Intercepts, typename Slopes>
constexpr bool is_regression =
    is_design<X> && is_intercept<Intercepts> && is_column<Slopes> && stan::is_autodiff_v<Slopes>;

template <typename Eta>
constexpr bool has_gradient = stan::is_autodiff_v<std::decay_t<decltype(for_stan(std::declval<Eta>()))>>;

// Each returns the likelihood, given what is already known of the regression and the rest of its linear predictor.
template <typename Intercepts>
std::optional<var> with_intercepts(regression known, const Intercepts& intercepts) {
  held own(intercepts);
  known.intercepts = own;
  Eigen::Index rows = known.counts ? known.counts->size() : known.y.size;
  return is_column<Intercepts> && own.size != rows ? std::nullopt : log_likelihood(known);
}

template <typename Offsets, typename Product>
std::optional<var> with_intercepts(regression known, const sum_of<Offsets, Product>& sum) {
  const Product& product = sum.right;
  held z(product.values);
  held effects(product.effects);
  known.z = z, known.effects = effects, known.z_columns = &product.z_columns, known.z_starts = &product.z_starts;
  bool agrees = product.columns == effects.size && product.rows + size_t(1) == product.z_starts.size();
  return agrees ? with_intercepts(known, sum.left) : std::nullopt;
}

template <typename X, typename Intercepts, typename Slopes>
std::optional<var> with_design(regression known, const X& x, const Intercepts& intercepts, const Slopes& slopes) {
  held own_x(x);
  held own_slopes(slopes);
  known.x = own_x, known.slopes = own_slopes;
  bool agrees = x.cols() == own_slopes.size && x.rows() == (known.counts ? known.counts->size() : known.y.size);
  return agrees && !own_x.value.IsRowMajor ? with_intercepts(known, intercepts) : std::nullopt;
}

// These take the whole linear predictor, and decline a form that does not suit.
template <typename Eta>
std::optional<var> with_predictor(const regression& known, const Eta& eta) {
  if constexpr (is_column<Eta>)
    return with_intercepts(known, eta);
  return std::nullopt;
}

template <typename Intercepts, typename X, typename Slopes>
std::optional<var> with_predictor(const regression& known, const sum_of<Intercepts, dense_product<X, Slopes>>& eta) {
  if constexpr (is_regression<X, Intercepts, Slopes>)
    return with_design(known, eta.right.x, eta.left, eta.right.slopes);
  return std::nullopt;
}

template <typename Intercepts, typename X, typename Slopes>
std::optional<var> with_predictor(const regression& known, const sum_of<dense_product<X, Slopes>, Intercepts>& eta) {
  return with_predictor(known, quick::add(eta.right, eta.left));
}

template <typename X, typename Slopes>
std::optional<var> with_predictor(const regression& known, const dense_product<X, Slopes>& eta) {
  return with_predictor(known, quick::add(0.0, eta));
}

template <bool propto, typename Y, typename X, typename A, typename B, typename S>
auto normal_id_glm_lpdf(const Y& y, const X& x, const A& a, const B& b, const S& sigma) {
  if constexpr (is_column<Y> && !stan::is_autodiff_v<Y> && is_regression<X, A, B> && stan::is_stan_scalar<S>::value)
    if (auto found = with_design({family::normal, propto, nullptr, nullptr, held(y), held(sigma)}, x, a, b))
      return *found;
  return stan::math::normal_id_glm_lpdf<propto>(y, x, for_stan(a), b, sigma);
}

template <bool propto, typename Y, typename X, typename A, typename B>
auto bernoulli_logit_glm_lpmf(const Y& y, const X& x, const A& a, const B& b) {
  if constexpr (is_counts<Y> && is_regression<X, A, B>)
    if (auto found = with_design({family::logit, propto, &y}, x, a, b))
      return *found;
  return stan::math::bernoulli_logit_glm_lpmf<propto>(y, x, for_stan(a), b);
}

template <bool propto, typename Y, typename N, typename X, typename A, typename B>
auto binomial_logit_glm_lpmf(const Y& y, const N& trials, const X& x, const A& a, const B& b) {
  if constexpr (is_counts<Y> && is_counts<N> && is_regression<X, A, B>)
    if (auto found = with_design({family::logit, propto, &y, &trials}, x, a, b))
      return *found;
  return stan::math::binomial_logit_glm_lpmf<propto>(y, trials, x, for_stan(a), b);
}

template <bool propto, typename Y, typename X, typename A, typename B>
auto poisson_log_glm_lpmf(const Y& y, const X& x, const A& a, const B& b) {
  if constexpr (is_counts<Y> && is_regression<X, A, B>)
    if (auto found = with_design({family::poisson, propto, &y}, x, a, b))
      return *found;
  return stan::math::poisson_log_glm_lpmf<propto>(y, x, for_stan(a), b);
}

template <bool propto, typename Y, typename X, typename A, typename B, typename S>
auto neg_binomial_2_log_glm_lpmf(const Y& y, const X& x, const A& a, const B& b, const S& shape) {
  if constexpr (is_counts<Y> && is_regression<X, A, B> && stan::is_var<S>::value)
    if (auto found = with_design({family::negative_binomial, propto, &y, nullptr, {}, held(shape)}, x, a, b))
      return *found;
  return stan::math::neg_binomial_2_log_glm_lpmf<propto>(y, x, for_stan(a), b, shape);
}

template <bool propto, typename Y, typename Eta, typename S>
auto normal_lpdf(const Y& y, const Eta& eta, const S& sigma) {
  if constexpr (has_gradient<Eta> && is_column<Y> && !stan::is_autodiff_v<Y> && stan::is_stan_scalar<S>::value)
    if (auto found = with_predictor({family::normal, propto, nullptr, nullptr, held(y), held(sigma)}, eta))
      return *found;
  return stan::math::normal_lpdf<propto>(y, for_stan(eta), sigma);
}

template <bool propto, typename Y, typename Eta>
auto bernoulli_logit_lpmf(const Y& y, const Eta& eta) {
  if constexpr (has_gradient<Eta> && is_counts<Y>)
    if (auto found = with_predictor({family::logit, propto, &y}, eta))
      return *found;
  return stan::math::bernoulli_logit_lpmf<propto>(y, for_stan(eta));
}

template <bool propto, typename Y, typename N, typename Eta>
auto binomial_logit_lpmf(const Y& y, const N& trials, const Eta& eta) {
  if constexpr (has_gradient<Eta> && is_counts<Y> && is_counts<N>)
    if (auto found = with_predictor({family::logit, propto, &y, &trials}, eta))
      return *found;
  return stan::math::binomial_logit_lpmf<propto>(y, trials, for_stan(eta));
}

template <bool propto, typename Y, typename Eta>
auto poisson_log_lpmf(const Y& y, const Eta& eta) {
  if constexpr (has_gradient<Eta> && is_counts<Y>)
    if (auto found = with_predictor({family::poisson, propto, &y}, eta))
      return *found;
  return stan::math::poisson_log_lpmf<propto>(y, for_stan(eta));
}

template <bool propto, typename Y, typename Eta, typename S>
auto neg_binomial_2_log_lpmf(const Y& y, const Eta& eta, const S& shape) {
  if constexpr (has_gradient<Eta> && is_counts<Y> && stan::is_var<S>::value)
    if (auto found = with_predictor({family::negative_binomial, propto, &y, nullptr, {}, held(shape)}, eta))
      return *found;
  return stan::math::neg_binomial_2_log_lpmf<propto>(y, for_stan(eta), shape);
}

}  // namespace stanserve::quick
