#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <utility>

namespace fewbits::python {

/// What some objects that never change, such as texts and dtypes, were last found to mean. It goes
/// by identity, and keeps them alive. The GIL guards it.
template <class Meaning>
class Memo {
 public:
  /// The result, as that of `remember`, lasts until Python runs or the memo changes.
  const Meaning* find(nanobind::handle object) {
    const Slot& slot = slot_of(object);
    return slot.object == object.ptr() ? &slot.meaning : nullptr;
  }

  const Meaning& remember(nanobind::handle object, Meaning meaning) {
    Slot& slot = slot_of(object);
    Py_CLEAR(slot.object);
    slot = {object.inc_ref().ptr(), std::move(meaning)};
    return slot.meaning;
  }

 private:
  static constexpr int kSlotBits = 6;

  struct Slot {
    PyObject* object = nullptr;
    Meaning meaning{};
  };

  Slot& slot_of(nanobind::handle object) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return slots_[reinterpret_cast<std::uintptr_t>(object.ptr()) * kGoldenRatio >>
                  (64 - kSlotBits)];
  }

  std::array<Slot, 1 << kSlotBits> slots_{};
};

}  // namespace fewbits::python
