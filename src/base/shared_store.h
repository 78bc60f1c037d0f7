#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/files.h"
#include "base/hash.h"
#include "base/mapped_memory.h"
#include "base/types.h"

namespace estafet {

// Values that several processes need, each written once into memory that they all map.
//
// The memory is a file without a name. Only a process that inherits its descriptor has it, and it ends with the last
// of them. Each client has a lock on a byte of that file, so the kernel tells the others when it has died.
class SharedStore {
 public:
  static constexpr Duration kUsualPatience = std::chrono::seconds(60);

  struct Room {
    std::byte* value = nullptr;  // zeroed, and aligned to a cache line
    std::span<std::byte> pages;  // the whole huge pages that it lies in
  };
  using Write = std::function<void(const Room& room)>;

  // The bytes of the values that this client has obtained.
  struct Totals {
    int64_t obtained = 0;
    int64_t written = 0;
    int64_t first_in_group = 0;  // no client of its group had them, so a group's sum counts each value once
  };

  // An empty store. Throws kUnavailable if the system refuses.
  static std::shared_ptr<SharedStore> create();
  // Another client of the store that `descriptor` leads to, which the caller may then close. `patience` is how long it
  // waits for a client that lives but is stuck. Throws kUnavailable if it is no store, or has no place left.
  SharedStore(int descriptor, int group, Duration patience = kUsualPatience);

  // For a child to inherit.
  int descriptor() const { return file_.get(); }

  // The value of `key`, read-only and valid as long as this object. It waits if another client is writing it, and calls
  // `write` if none has. Null, after a warning, once the store cannot be used. It passes on what `write` throws, and
  // throws kTooLarge if the memory is running out. One thread at a time calls it.
  const std::byte* obtain(const Sha256& key, int64_t bytes, const Write& write);

  // Frees the values that no living client has obtained. A client does so by itself before it first writes.
  void drop_unused();

  // Of all clients' values.
  int64_t resident_bytes() const;
  const Totals& totals() const { return totals_; }

 private:
  struct Entry;
  struct Table;
  class TableLock;
  struct Claim;
  struct Window {
    int64_t offset = 0;
    MappedMemory memory;
  };

  Table& table() const;
  Claim claim(const Sha256& key, int64_t bytes);
  bool is_held(const Entry& entry, bool by_own_group) const;
  Entry& add_entry(const Sha256& key, int64_t bytes);
  void write_value(Entry& entry, const Write& write);
  const std::byte* read_value(const Entry& entry);

  FileDescriptor file_;
  MappedMemory table_;
  std::mutex table_mutex_;  // the file's lock does not keep one client's threads apart
  int group_;
  Duration patience_;
  int seat_ = 0;
  bool usable_ = true;
  std::vector<Window> windows_;
  Totals totals_;
};

inline constexpr int64_t kSharedPageBytes = int64_t{2} << 20U;

// Makes some of a Room's pages resident, as huge pages if there are any, whatever shmem_enabled says. False if the
// system cannot be asked for them. Throws kUnavailable if it has no memory.
bool populate_shared_pages(std::span<std::byte> pages);

}  // namespace estafet
