#include "checkpoint/safetensors/file.h"
#include "fuzzing.h"

namespace estafet {
namespace {

void check_extents(std::string_view bytes) {
  const SafetensorsFile file(file_of(bytes));
  for (const StoredTensor& tensor : file.tensors()) {
    ESTAFET_CHECK(0 <= tensor.begin && tensor.begin <= tensor.end);
    ESTAFET_CHECK(tensor.end <= file.data().size() - file.data_offset());
  }
}

}  // namespace

// As a whole file, and as a header and data, since few mutations would keep the header's length right.
void fuzz(std::string_view input) {
  allowing_refusal([&] { check_extents(input); });
  const std::string_view header = take_piece(input);
  const uint64_t length = header.size();
  check_extents(std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(input));
}

}  // namespace estafet
