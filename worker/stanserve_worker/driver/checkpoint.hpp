// A chain's state as a file: a series of fields, each a name of 24 bytes, a 64-bit count, and that many doubles.
//
// One list of calls to `keep` both saves and loads, so the two cannot drift apart. stanserve_core.results.chains
// reads the fields step_size, inv_metric, scales, directions and stretches.
#pragma once
#include <cstring>
#include <stan/math/prim/fun/Eigen.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace stanserve {

using Eigen::MatrixXd;
using Eigen::VectorXd;

class checkpoint {
 public:
  const bool is_loading;
  std::string content;

  checkpoint() : is_loading(false) {}
  explicit checkpoint(std::string saved) : is_loading(true), content(std::move(saved)) {}

  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  void keep(std::string_view name, Number& value) {
    double wide = value;
    keep_cells(name, &wide, 1);
    value = wide;
  }

  // The vector or matrix must have its size already.
  template <typename Dense>
  void keep(std::string_view name, Eigen::PlainObjectBase<Dense>& values) {
    keep_cells(name, values.data(), values.size());
  }

  // The matrix keeps its number of rows, and takes its number of columns from the file.
  void keep_columns(std::string_view name, MatrixXd& values) {
    if (is_loading)
      values.resize(values.rows(), next_count() / std::max<size_t>(1, values.rows()));
    keep(name, values);
  }

  template <typename Plain>
  void keep_bytes(std::string_view name, Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain> && sizeof value % sizeof(double) == 0);
    keep_cells(name, &value, sizeof value / sizeof(double));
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
  size_t read_ = 0;

  uint64_t next_count() const {
    heading found;
    require(content.size() - read_ >= sizeof found);
    std::memcpy(&found, &content[read_], sizeof found);
    require(found.count <= (content.size() - read_ - sizeof found) / sizeof(double));
    return found.count;
  }

  void keep_cells(std::string_view name, void* cells, uint64_t count) {
    heading expected{{}, count};
    name.copy(expected.name, sizeof expected.name);
    size_t size = count * sizeof(double);
    if (is_loading) {
      require(next_count() == count && std::memcmp(&content[read_], &expected, sizeof expected) == 0);
      std::memcpy(cells, content.data() + read_ + sizeof expected, size);
      read_ += sizeof expected + size;
    } else {
      content.append(reinterpret_cast<char*>(&expected), sizeof expected).append(static_cast<char*>(cells), size);
    }
  }
};

}  // namespace stanserve
