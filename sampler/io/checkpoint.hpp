// A chain's state as a file: a series of fields, each a name of 24 bytes, a 64-bit count, and that many doubles.
//
// A part lists its state once, in a method `fields`, which serves both `save` and `load`. A change to any such list
// needs a new SAMPLER_VERSION in stanserve_worker.building.runtime, unless older files still load.
// stanserve_core.results.chains reads the fields position, step_size, inv_metric, scales, directions, stretches and
// hierarchy.
#pragma once
#include <cstring>
#include <stdexcept>
#include <string_view>

#include "model/target.hpp"

namespace stanserve {

class checkpoint {
 public:
  const bool is_loading;

  template <typename Part>
  static std::string save(Part& part) {
    checkpoint state(false, "");
    part.fields(state);
    return std::move(state.content_);
  }

  template <typename Part>
  static void load(Part& part, std::string saved) {
    checkpoint state(true, std::move(saved));
    part.fields(state);
    require(state.read_ == state.content_.size());
  }

  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  void field(std::string_view name, Number& value) {
    double wide = value;
    transfer(name, &wide, 1);
    value = wide;
  }

  // The vector or matrix must have its size already.
  template <typename Dense>
  void field(std::string_view name, Eigen::PlainObjectBase<Dense>& values) {
    transfer(name, values.data(), values.size());
  }

  // The matrix keeps its number of rows, and takes its number of columns from the file.
  void columns(std::string_view name, MatrixXd& values) {
    if (is_loading)
      values.resize(values.rows(), next_count() / std::max<size_t>(1, values.rows()));
    field(name, values);
  }

  // The list takes its length from the file.
  void list(std::string_view name, std::vector<double>& values) {
    if (is_loading)
      values.resize(next_count());
    transfer(name, values.data(), values.size());
  }

  // Whether all has been loaded, as when an older file lacks the fields that follow.
  bool has_ended() const { return is_loading && read_ == content_.size(); }

  template <typename Plain>
  void bytes(std::string_view name, Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain> && sizeof value % sizeof(double) == 0);
    transfer(name, &value, sizeof value / sizeof(double));
  }

  // The number of doubles in the field that is about to be loaded.
  uint64_t next_count() const {
    heading found;
    require(content_.size() - read_ >= sizeof found);
    std::memcpy(&found, &content_[read_], sizeof found);
    require(found.count <= (content_.size() - read_ - sizeof found) / sizeof(double));
    return found.count;
  }

  static void require(bool is_sound) {
    if (!is_sound)
      throw std::runtime_error("its checkpoint is damaged");
  }

 private:
  struct heading {
    char name[24];
    uint64_t count;
  };
  std::string content_;
  size_t read_ = 0;

  checkpoint(bool is_loading, std::string content) : is_loading(is_loading), content_(std::move(content)) {}

  void transfer(std::string_view name, void* cells, uint64_t count) {
    heading expected{{}, count};
    name.copy(expected.name, sizeof expected.name);
    size_t size = count * sizeof(double);
    if (is_loading) {
      require(next_count() == count && std::memcmp(&content_[read_], &expected, sizeof expected) == 0);
      std::memcpy(cells, content_.data() + read_ + sizeof expected, size);
      read_ += sizeof expected + size;
    } else {
      content_.append(reinterpret_cast<char*>(&expected), sizeof expected).append(static_cast<char*>(cells), size);
    }
  }
};

}  // namespace stanserve
