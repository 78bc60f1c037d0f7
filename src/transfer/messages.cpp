#include "transfer/messages.h"

#include <bit>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace estafet::wire {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

// Each type lists its fields once, for both directions.
void fields(auto& io, PrefixHash& v) { io(v.high, v.low); }
void fields(auto& io, Range& v) { io(v.begin, v.end); }
void fields(auto& io, Slice& v) { io(v.placement, v.rows, v.heads); }
void fields(auto& io, Part& v) {
  io(v.layer, v.name, v.heads, v.tokens_per_row, v.tiled, v.cell_bytes, v.encoding, v.retention, v.window);
}
void fields(auto& io, Hello& v) {
  io(v.engine_id, v.incarnation, v.identity, v.arithmetic, v.parts, v.lease_milliseconds, v.refers);
}
void fields(auto& io, Open& v) { io(v.fetch, v.lease, v.wait_milliseconds, v.tokens, v.hashes); }
void fields(auto& io, Ready& v) { io(v.fetch, v.matching_tokens); }
void fields(auto& io, Read& v) { io(v.fetch, v.tokens); }
void fields(auto& io, Parcel& v) { io(v.fetch, v.slices); }
void fields(auto& io, Refuse& v) { io(v.fetch, v.try_again, v.reason); }
void fields(auto& io, Release& v) { io(v.lease, v.may_precede_offer); }
void fields(auto& /*io*/, Heartbeat& /*v*/) {}
void fields(auto& io, Referral& v) {
  io(v.fetch, v.rank.holder.host, v.rank.holder.port, v.rank.engine_id, v.rank.incarnation);
}

class Encoder {
 public:
  void operator()(auto&... values) { (put(values), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
  void put(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.data(); }) {
      auto count = static_cast<uint32_t>(value.size());
      put(count);
      for (auto& element : value) put(element);
    } else {
      fields(*this, value);
    }
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}

  void operator()(auto&... values) { (get(values), ...); }
  bool at_end() const { return bytes_.empty(); }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      uint8_t byte = 0;
      get(byte);
      value = byte != 0;
    } else if constexpr (std::is_scalar_v<T>) {
      if (bytes_.size() < sizeof value) fail(ErrorKind::kInvalid, "the peer's message is cut short");
      bytes_.copy(reinterpret_cast<char*>(&value), sizeof value);
      bytes_.remove_prefix(sizeof value);
    } else if constexpr (requires { value.data(); }) {
      uint32_t count = 0;
      get(count);
      // One at a time, so a false count cannot claim memory that the message does not back.
      for (; count > 0; --count) get(value.emplace_back());
    } else {
      fields(*this, value);
    }
  }

  void get(std::string& text) {
    std::vector<char> characters;
    get(characters);
    text.assign(characters.begin(), characters.end());
  }

  std::string_view bytes_;
};

template <size_t kIndex = 0>
Message empty_message(size_t index) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    fail(ErrorKind::kInvalid, "the peer's message has the unknown type {}", index);
  } else {
    return index == kIndex ? Message(std::in_place_index<kIndex>) : empty_message<kIndex + 1>(index);
  }
}

}  // namespace

std::string encode(Message message) {
  Encoder encoder;
  auto type = static_cast<uint8_t>(message.index());
  std::visit([&](auto& body) { encoder(type, body); }, message);
  return encoder.take();
}

Message decode(std::string_view bytes) {
  Decoder decoder(bytes);
  uint8_t type = 0;
  decoder(type);
  Message message = empty_message(type);
  std::visit(decoder, message);
  if (!decoder.at_end()) fail(ErrorKind::kInvalid, "the peer's message has bytes left over");
  return message;
}

}  // namespace estafet::wire
