#pragma once

// For plain loops over elements, which the compiler vectorises without changing their bits.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
#define FEWBITS_WIDE_LOOPS __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define FEWBITS_WIDE_LOOPS
#endif
