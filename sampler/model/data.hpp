// Reads a program's data or initial values from Stan's JSON.
#pragma once
#include <charconv>
#include <stan/io/json/json_data.hpp>

namespace stan::json {

// Stan's reader takes ten times as long over a number as this does, which for a large table is longer than sampling.
// So a long array is given a line of its own (stanserve_worker.chains.tuples), and is read here if it is plain.
class long_arrays {
 protected:
  struct array {
    std::vector<size_t> sizes;
    std::vector<double> cells;  // As they were written: the last index runs fastest.
    bool is_whole = true;

    template <typename Number>
    std::vector<Number> first_index_fastest() const {
      std::vector<Number> found(cells.size());
      std::vector<size_t> index(sizes.size()), strides{1};
      for (size_t size : sizes)
        strides.push_back(strides.back() * size);
      size_t place = 0;
      for (double cell : cells) {
        found[place] = cell;
        for (size_t axis = sizes.size(); axis-- > 0; place -= strides[axis + 1], index[axis] = 0)
          if (place += strides[axis]; ++index[axis] < sizes[axis])
            break;
      }
      return found;
    }
  };
  std::map<std::string, array> arrays_;

  // Writes the JSON to `rest`, with those arrays left empty.
  long_arrays(std::istream& file, std::ostream& rest) {
    for (std::string line, name; std::getline(file, line); name = name_at_end(line)) {
      array found;
      const char *next = line.data(), *end = next + line.size();
      const bool is_plain = !name.empty() && read_list(next, end, 0, found) && next == end;
      rest << (is_plain ? std::string_view("[]") : line) << '\n';
      if (is_plain)
        arrays_[name] = std::move(found);
    }
  }

 private:
  static std::string name_at_end(const std::string& line) {
    if (line.size() < 3 || line.compare(line.size() - 2, 2, "\":") != 0)
      return "";
    const size_t first = line.rfind('"', line.size() - 3) + 1;
    return line.substr(first, line.size() - 2 - first);
  }

  // Returns false unless it is a list of numbers, or of such lists, as long and as deep as the others.
  static bool read_list(const char*& next, const char* end, size_t axis, array& into) {
    if (*next != '[')
      return false;
    if (into.cells.empty())
      into.sizes.push_back(0);
    size_t count = 0;
    do {
      ++next, ++count;
      const bool holds_lists = into.cells.empty() ? *next == '[' : axis + 1 < into.sizes.size();
      if (!(holds_lists ? read_list(next, end, axis + 1, into) : read_number(next, end, into)))
        return false;
    } while (*next == ',');
    const size_t others = std::exchange(into.sizes[axis], count);
    return *next++ == ']' && (others == 0 || others == count);
  }

  static bool read_number(const char*& next, const char* end, array& into) {
    const auto [after, error] = std::from_chars(next, end, into.cells.emplace_back());
    auto is_digit_or_sign = [](char each) { return each == '-' || (each >= '0' && each <= '9'); };
    into.is_whole = into.is_whole && std::all_of(next, after, is_digit_or_sign) && into.cells.back() >= INT_MIN &&
                    into.cells.back() <= INT_MAX;
    next = after;
    return error == std::errc();
  }
};

// The sizes of the parameters that have no elements. JSON's `[]` cannot say that a matrix is 0 by 2.
inline std::map<std::string, std::vector<size_t>> empty_parameters;

// Stan's reader also misplaces values in arrays of tuples, so each slot of a tuple arrives as a flat list of its own,
// with a list of its sizes. See stanserve_worker.chains.tuples.
class own_json_data : long_arrays, public json_data {
  using text = const std::string&;
  static bool is_slot(text name) { return name.find('.') != std::string::npos; }
  static std::string key(text name, text part = "values") {
    std::string flat = name;
    std::replace(flat.begin(), flat.end(), '.', '_');
    return is_slot(name) ? "stanserve" + std::to_string(name.find('.')) + "_" + flat + "_" + part : name;
  }
  bool is_long(text name) const { return arrays_.count(name); }

 public:
  explicit own_json_data(std::istream& file, std::stringstream&& rest = std::stringstream())
      : long_arrays(file, rest), json_data(rest) {}

  bool contains_i(text name) const override {
    return is_long(name) ? arrays_.at(name).is_whole : json_data::contains_i(key(name));
  }
  bool contains_r(text name) const override { return is_long(name) || json_data::contains_r(key(name)); }
  std::vector<int> vals_i(text name) const override {
    if (is_long(name) && contains_i(name))
      return arrays_.at(name).first_index_fastest<int>();
    return json_data::vals_i(key(name));
  }
  std::vector<double> vals_r(text name) const override {
    return is_long(name) ? arrays_.at(name).first_index_fastest<double>() : json_data::vals_r(key(name));
  }
  std::vector<std::complex<double>> vals_c(text name) const override { return json_data::vals_c(key(name)); }
  std::vector<size_t> dims_i(text name) const override { return dims_r(name); }
  std::vector<size_t> dims_r(text name) const override {
    if (is_long(name))
      return arrays_.at(name).sizes;
    if (empty_parameters.count(name) && contains_r(name) && vals_r(name).empty())
      return empty_parameters[name];
    if (!is_slot(name))
      return json_data::dims_r(name);
    std::vector<int> sizes = json_data::vals_i(key(name, "sizes"));
    return {sizes.begin(), sizes.end()};
  }
};

}  // namespace stan::json
