#include <fcntl.h>

#include <algorithm>

#include "fuzzing.h"
#include "tiers/entry_file.h"

namespace estafet {

// The input is the damage, by exclusive or, to a sound file that is cut to the input's length.
void fuzz(std::string_view input) {
  constexpr int64_t kBytes = 24;
  constexpr EntryKey kKey{1, 2};
  Entry entry(kBytes, arithmetic_tag("arithmetic"));
  std::ranges::fill(entry.bytes(), std::byte{7});
  const FileDescriptor sound(open(file_of({}).c_str(), O_RDWR));
  ESTAFET_CHECK(write_entry_file(sound.get(), kKey, entry));

  std::string bytes(input.size(), '\0');
  const ssize_t kept = pread(sound.get(), bytes.data(), bytes.size(), 0);
  const bool intact = kept == kEntryHeaderBytes + kBytes && input.find_first_not_of('\0') >= static_cast<size_t>(kept);
  for (size_t index = 0; index < bytes.size(); ++index) bytes[index] ^= input[index];
  const FileDescriptor damaged(open(file_of(bytes).c_str(), O_RDONLY));
  const EntryPtr loaded = read_entry_file(damaged.get(), kKey, kBytes);
  ESTAFET_CHECK((loaded != nullptr) == intact);
  ESTAFET_CHECK(!loaded || std::ranges::equal(loaded->bytes(), entry.bytes()));
}

}  // namespace estafet
