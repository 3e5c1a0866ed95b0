#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace fewbits::detail {

/// Round to nearest, keep subnormals and mask exceptions while in scope, then give the caller's
/// flags back. Other libraries turn flush-to-zero on for a whole process.
class DefaultFloatFlags {
 public:
  DefaultFloatFlags() : DefaultFloatFlags(false) {}
  DefaultFloatFlags(const DefaultFloatFlags&) = delete;
  DefaultFloatFlags& operator=(const DefaultFloatFlags&) = delete;

#ifdef __x86_64__
  ~DefaultFloatFlags() {
    if (differs()) _mm_setcsr(saved_);
  }

 protected:
  explicit DefaultFloatFlags(bool toward_zero)
      : saved_(_mm_getcsr()), wanted_(toward_zero ? kDefault | _MM_ROUND_TOWARD_ZERO : kDefault) {
    if (differs()) _mm_setcsr(wanted_);
  }

 private:
  static constexpr std::uint32_t kDefault = 0x1F80;
  static constexpr std::uint32_t kStatusBits = 0x3F;
  [[nodiscard]] bool differs() const { return (saved_ & ~kStatusBits) != wanted_; }

  std::uint32_t saved_;
  std::uint32_t wanted_;
#elif defined(__aarch64__)
  ~DefaultFloatFlags() {
    if (saved_ != wanted_) write(saved_);
  }

 protected:
  explicit DefaultFloatFlags(bool toward_zero) : wanted_(toward_zero ? kTowardZero : 0) {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    if (saved_ != wanted_) write(wanted_);
  }

 private:
  static constexpr std::uint64_t kTowardZero = 3 << 22;
  static void write(std::uint64_t fpcr) { asm volatile("msr fpcr, %0" : : "r"(fpcr) : "memory"); }

  std::uint64_t saved_ = 0;
  std::uint64_t wanted_;
#else
  ~DefaultFloatFlags() { std::fesetenv(&saved_); }

 protected:
  explicit DefaultFloatFlags(bool toward_zero) {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
    if (toward_zero) std::fesetround(FE_TOWARDZERO);
  }

 private:
  std::fenv_t saved_{};
#endif
};

/// The same, but rounding toward zero if that is `wanted`. <cfenv> would not do within the default
/// flags: on x86-64 it reads the mode from the x87 unit, which still has the caller's.
class RoundingTowardZero : DefaultFloatFlags {
 public:
  explicit RoundingTowardZero(bool wanted) : DefaultFloatFlags(wanted) {}
};

}  // namespace fewbits::detail
