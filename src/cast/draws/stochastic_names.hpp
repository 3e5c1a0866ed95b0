#pragma once

#include "core/text.hpp"
#include "fewbits/rounding.hpp"

namespace fewbits::detail {

inline constexpr Names<Variant, 3> kVariantNames{{{"truncate", Variant::truncate},
                                                  {"half-up", Variant::half_up},
                                                  {"half-even", Variant::half_even}}};

inline constexpr Names<Density, 10> kDensityNames{
    {{"uniform", Density::uniform},
     {"normal", Density::normal},
     {"laplace", Density::laplace},
     {"logistic", Density::logistic},
     {"logit-normal", Density::logit_normal},
     {"truncated-normal", Density::truncated_normal},
     {"truncated-laplace", Density::truncated_laplace},
     {"truncated-logistic", Density::truncated_logistic},
     {"truncated-logit-normal", Density::truncated_logit_normal},
     {"bernoulli", Density::bernoulli}}};

}  // namespace fewbits::detail
