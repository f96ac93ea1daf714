// Events go out as lines of JSON on a descriptor of their own (stanserve_worker.chains.events), apart from whatever the
// program prints.
#pragma once
#include <rapidjson/writer.h>

namespace stanserve {

constexpr size_t longest_text = 2000;  // Keeps an event within what the worker reads.

class event {
 public:
  explicit event(const char* kind) {
    writer_.StartObject();
    text("event", kind);
  }

  event& number(const char* name, double value) {
    writer_.Key(name);
    writer_.Double(value);
    return *this;
  }

  event& text(const char* name, const std::string& value) {
    writer_.Key(name);
    writer_.String(value.data(), std::min(value.size(), longest_text));
    return *this;
  }

  // Adds an object of numbers.
  void object(const char* name, std::initializer_list<std::pair<const char*, double>> numbers) {
    writer_.Key(name);
    writer_.StartObject();
    for (const auto& [key, value] : numbers)
      number(key, value);
    writer_.EndObject();
  }

  // Adds a list of lists of numbers.
  template <typename Rows>
  event& table(const char* name, const Rows& rows) {
    writer_.Key(name);
    writer_.StartArray();
    for (const auto& row : rows) {
      writer_.StartArray();
      for (int each : row)
        writer_.Int(each);
      writer_.EndArray();
    }
    writer_.EndArray();
    return *this;
  }

  // The console is flushed first, so that the worker can tell which chain its lines belong to.
  void send(std::FILE* channel) {
    writer_.EndObject();
    std::cout.flush();
    std::fprintf(channel, "%s\n", line_.GetString());
    std::fflush(channel);
  }

 private:
  rapidjson::StringBuffer line_;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>, rapidjson::CrtAllocator,
                    rapidjson::kWriteNanAndInfFlag>
      writer_{line_};
};

}  // namespace stanserve
