#pragma once

#include "tiers/entry.h"

namespace estafet {

// A tier behind host memory. Any thread may call it, and a call may take for ever. Others may add and remove entries
// at any time.
class Disk {
 public:
  virtual ~Disk() = default;

  // A hint: read() may yet fail.
  virtual bool contains(const EntryKey& key) = 0;
  // Null unless it is whole and sound.
  virtual EntryPtr read(const EntryUse& use) = 0;
  // Replaces what is there. False if that failed.
  virtual bool write(const EntryUse& use, const Entry& entry) = 0;
  // Gives the entry its new rank. False if it is not there.
  virtual bool touch(const EntryUse& use) = 0;
  // Removes what dead processes left behind, and whatever is past the size limit.
  virtual void tidy() = 0;
};

}  // namespace estafet
