// Searches for a mode that the chains' draws have missed (mode/survey.hpp), in a process that has advanced them.
//
// The request is a line of JSON (stanserve_worker.processes.search). A mode is written as one row of draws.
#pragma once
#include <rapidjson/document.h>

#include "chain/chain.hpp"
#include "mode/survey.hpp"
#include "model/threads.hpp"

namespace stanserve {

// The program's density, silent and with a bound on the work of each gradient. Work is counted (model/memory.hpp)
// and not timed, so that a seed gives the same result on any day.
class program_terrain final : public terrain {
  static constexpr double patience = 30;       // Times the work of a gradient among the draws.
  static constexpr double least_work = 20000;  // About a millisecond, and room for the tape to grow.
  // Times the largest value among the draws. Beyond it, densities such as the negative binomial's lose every digit.
  static constexpr double absurd = 1e10;
  static constexpr double least_say = 1e-3;  // In the log density, if the term were to double. Any less is hidden.
  static constexpr int most_terms = 16;      // Each costs a gradient to trace.
  const model_base& model_;
  double usual_work_ = 0, usual_size_ = 1;
  mutable stan::rng_t unused_random_;

 public:
  explicit program_terrain(const model_base& model) : model_(model) {}

  // Learns what a gradient costs at a draw, and returns the log density there.
  double calibrate(const VectorXd& draw) {
    double found = evaluate(draw, memory::unlimited).first.log_density;  // This may have to make the tape.
    usual_size_ = std::max(usual_size_, constrain(draw).cwiseAbs().maxCoeff());
    usual_work_ = std::max(usual_work_, evaluate(draw, memory::unlimited).second);
    return found;
  }

  point visit(const VectorXd& at, int term) const override {
    auto [found, work] = evaluate(at, patience * usual_work_ + least_work, term);
    spent += std::max(1.0, std::floor(work / (usual_work_ + least_work / patience)));
    return found;
  }

  // The autodiff tape holds every value that the program computed, with the density's derivative by it. The lowest of
  // those that have no say are taken, less any that is only a step towards another.
  std::vector<int> hidden_terms(const VectorXd& at) const override {
    std::vector<int> found;
    try {
      stan::math::nested_rev_autodiff tape;
      column<var> variables = at;
      stan::math::grad(model_.log_prob_propto_jacobian(variables, nullptr).vi_);
      std::vector<int> left;
      for (size_t term = 0; term < 2 * std::max(values(0).size(), values(1).size()); ++term)
        if (auto* value = on_tape(term); value && std::abs(value->adj_) * (1 + std::abs(value->val_)) < least_say)
          left.push_back(term);
      std::stable_sort(left.begin(), left.end(), [](int a, int b) { return on_tape(a)->val_ < on_tape(b)->val_; });
      for (int traced = 0; traced < most_terms && !left.empty(); ++traced, ++spent) {
        const int lowest = left.front();
        tape.set_zero_all_adjoints();
        stan::math::grad(on_tape(lowest));
        for (std::vector<int>* terms : {&found, &left})
          terms->erase(std::remove_if(terms->begin(), terms->end(), [](int it) { return on_tape(it)->adj_ != 0; }),
                       terms->end());
        if (!variables.adj().isZero(0))
          found.push_back(lowest);
      }
    } catch (const std::exception&) {  // The other starts need no terms.
    }
    return found;
  }

  bool resolves(const VectorXd& at, const VectorXd& tolerances) const override {
    VectorXd declared, back(at.size());
    try {
      declared = constrain(at);
      model_.unconstrain_array(declared, back, nullptr);
    } catch (const std::exception&) {
      return false;
    }
    const bool comes_back = ((back - at).array().abs() < tolerances.array()).all();
    return comes_back && declared.cwiseAbs().maxCoeff() < absurd * usual_size_;
  }

 private:
  // The tape keeps its values in two lists, by whether they have a derivative to pass on.
  static const std::vector<stan::math::vari_base*>& values(int list) {
    return list ? stan::math::ChainableStack::instance_->var_stack_
                : stan::math::ChainableStack::instance_->var_nochain_stack_;
  }

  // Returns null unless there is such a scalar. Where the program branches, a number may mean another term or none.
  static stan::math::vari* on_tape(size_t term) {
    return term / 2 < values(term % 2).size() ? dynamic_cast<stan::math::vari*>(values(term % 2)[term / 2]) : nullptr;
  }

  VectorXd constrain(VectorXd at) const {
    VectorXd declared;
    model_.write_array(unused_random_, at, declared, false, false);
    return declared;
  }

  void differentiate(point& at, int term) const {
    try {
      column<var> variables = at.position;
      var total = model_.log_prob_propto_jacobian(variables, nullptr);
      if (term != whole)
        total = on_tape(term) ? var(on_tape(term)) : var(-INFINITY);
      stan::math::grad(total.vi_);
      if (std::isfinite(total.val()) && variables.adj().allFinite() && at.position.allFinite())
        at.gradient = variables.adj(), at.log_density = total.val();
    } catch (const std::exception&) {  // Far afield, a model may fail in any way.
    }
  }

  // The jump runs no destructor. What that leaks is small, and the process ends with the search.
  [[gnu::noinline]] void differentiate_within(int64_t allowed, point& at, int term) const {
    if (setjmp(memory::way_out) == 0)
      memory::allowance = allowed, differentiate(at, term);
  }

  std::pair<point, double> evaluate(const VectorXd& at, int64_t allowed, int term = whole) const {
    point found{at, VectorXd::Zero(at.size()), -INFINITY};
    auto* const tape = stan::math::ChainableStack::instance_;
    stan::math::start_nested();
    differentiate_within(allowed, found, term);
    const int64_t left = std::exchange(memory::allowance, memory::unlimited);
    for (stan::math::ChainableStack::instance_ = tape; !stan::math::empty_nested();)
      stan::math::recover_memory_nested();
    return {std::move(found), left > allowed ? allowed : allowed - left};
  }
};

// Some of a fit's draws, evenly spaced, on the unconstrained scale.
struct draw_sample {
  static constexpr int most = 1000, fewest = 100;  // A thousand show a share of 1%.
  static constexpr int most_cells = 2'000'000;     // Bounds the memory of a wide fit.
  MatrixXd positions;
  VectorXd log_densities;

  draw_sample(const model_base& model, const rapidjson::Value& request, size_t statistics, size_t width) {
    std::vector<std::string> parameters;
    model.constrained_param_names(parameters, false, false);
    const int64_t size = model.num_params_r(), chains = request["files"].Size();
    const int64_t skipped = request["saved_warmup"].GetInt64(), length = request["draws"].GetInt64();
    const int64_t each = std::min(length, 1 + (std::clamp<int64_t>(most_cells / size, fewest, most) - 1) / chains);
    positions.resize(size, each * chains), log_densities.resize(each * chains);
    int count = 0;
    for (const auto& path : request["files"].GetArray()) {
      std::ifstream file(path.GetString(), std::ios::binary);
      file.exceptions(std::ios::failbit);
      auto row_of = [&](int64_t taken) { return skipped + taken * length / each; };
      for (int64_t first = 0, taken = 0, rows; taken < each; first += rows) {
        file.read(reinterpret_cast<char*>(&rows), sizeof rows);
        MatrixXd slab(rows, row_of(taken) < first + rows ? statistics + parameters.size() : 0);
        file.read(reinterpret_cast<char*>(slab.data()), slab.size() * sizeof(double));
        file.seekg((rows * width - slab.size()) * sizeof(double), std::ios::cur);
        for (; taken < each && row_of(taken) < first + rows; ++taken) {
          const auto row = slab.row(row_of(taken) - first);
          count += add(model, row.tail(parameters.size()), row[0], count);
        }
      }
    }
    positions.conservativeResize(size, count), log_densities.conservativeResize(count);
  }

 private:
  // A value that was rounded onto its bound cannot be taken back.
  bool add(const model_base& model, const VectorXd& declared, double log_density, int place) {
    VectorXd free(positions.rows());
    try {
      model.unconstrain_array(declared, free, nullptr);
    } catch (const std::exception&) {
      return false;
    }
    positions.col(place) = free, log_densities[place] = log_density;
    return free.allFinite();
  }
};

// Whether the draws give back the points at which they were made. Those of a unit vector have lost its length.
inline bool is_faithful(const draw_sample& sample, program_terrain& density) {
  constexpr int checked = 5, needed = 3;  // Rounding near a bound may spoil one or two.
  int agreeing = 0;
  for (int k = 0, count = sample.log_densities.size(); k < checked && count >= draw_sample::fewest / 2; ++k) {
    const double written = sample.log_densities[k * count / checked];
    const double found = density.calibrate(sample.positions.col(k * count / checked));
    agreeing += std::abs(found - written) < 0.01 + 1e-10 * std::abs(written);
  }
  return agreeing >= needed;
}

inline void write_mode(const model_base& model, const point& peak, const rapidjson::Value& request, size_t statistics,
                       size_t width) {
  stan::rng_t random = stan::services::util::create_rng(request["seed"].GetUint(), 0);
  std::vector<double> position(peak.position.begin(), peak.position.end()), values, row(statistics);
  try {
    outputs(model, random, position, values, true, true, nullptr);
  } catch (const std::exception&) {  // The parameters come first, and are written all the same.
  }
  row[0] = peak.log_density;
  row.insert(row.end(), values.begin(), values.end());
  row.resize(width, NAN);
  slab_writer output(request["output"].GetString(), width);
  output.add(row.data(), width);
  output.flush();
}

inline void run_search(const model_base& model, size_t outputs, const std::vector<variable>& variables,
                       const rapidjson::Value& request, std::FILE* events) {
  threads::use(1);
  const size_t statistics = chain::statistic_names(request["algorithm"].GetString()).size();
  const draw_sample sample(model, request, statistics, statistics + outputs);
  program_terrain density(model);
  std::optional<missed_mode> found;
  if (is_faithful(sample, density)) {
    survey around(density, sample.positions, sample.log_densities, variables, request["seed"].GetUint());
    found = around.find(request["gradients"].GetDouble());
  }
  if (found)
    write_mode(model, found->peak, request, statistics, statistics + outputs);
  event("searched").number("share", found ? found->share : 0).send(events);
}

}  // namespace stanserve
