// The shaped densities, written once for a double and for a vector of doubles, so that both take
// the same steps. They use no library function, whose last bit could differ between machines.
//
// The including namespace gives: Real, Flag and Word; real(double), word(integer), bits_of(Real),
// values_of(Word) and choose(Flag, Real, Real). FEWBITS_FORMULA marks the functions.

/// Highest power first.
template <std::size_t N>
FEWBITS_FORMULA Real polynomial(Real x, const std::array<double, N>& coefficients) {
  // Two chains, of the even and the odd powers, halve the wait.
  static_assert(N % 2 == 0);
  const Real square = x * x;
  Real odd = real(coefficients[0]);
  Real even = real(coefficients[1]);
  for (std::size_t i = 2; i < N; i += 2) {
    odd = odd * square + real(coefficients[i]);
    even = even * square + real(coefficients[i + 1]);
  }
  return odd * x + even;
}

/// e^-x for x >= 0, and 0 beyond 700. Taylor's series on |r| <= ln(2) / 2 is exact to 5e-18.
FEWBITS_FORMULA Real exp_of_minus(Real x) {
  constexpr auto kSeries = [] {
    std::array<double, 14> terms{};
    terms.back() = 1;
    for (std::size_t n = 1; n < terms.size(); ++n) terms[13 - n] = terms[14 - n] / double(n);
    return terms;
  }();
  constexpr double kLn2Head = 0x1.62e42feep-1;
  constexpr double kLn2Rest = 0x1.a39ef35793c76p-33;
  const Real shifted = x * real(std::numbers::log2e) + real(0x1p52);
  const Real n = shifted - real(0x1p52);
  const Real r = (n * real(kLn2Head) - x) + n * real(kLn2Rest);
  const Real result = values_of(bits_of(polynomial(r, kSeries)) - (bits_of(shifted) << word(52)));
  return choose(x < real(700), result, real(0));
}

/// ln(x) for a normal x, from the series of 2 atanh((m - 1) / (m + 1)), with m within sqrt(2) of 1.
FEWBITS_FORMULA Real logarithm(Real x) {
  constexpr auto kSeries = [] {
    std::array<double, 12> terms{};
    for (std::size_t n = 0; n < terms.size(); ++n) terms[11 - n] = 2.0 / double(2 * n + 1);
    return terms;
  }();
  const Word field = bits_of(x * real(std::numbers::sqrt2)) >> word(52);
  const Real m = values_of(bits_of(x) - ((field - word(1023)) << word(52)));
  const Real exponent = values_of(bits_of(real(0x1p52)) + field) - real(0x1p52 + 1023);
  const Real s = (m - real(1)) / (m + real(1));
  return exponent * real(std::numbers::ln2) + s * polynomial(s * s, kSeries);
}

/// erfc(x) for x >= 0. The polynomial is within 1e-15 of (1 + 2x) exp(x^2) erfc(x), as a function f
/// of t = (x - 4) / (x + 4), for x up to 28. It is mpmath's chebyfit(f, [-1, 0.75], 22).
FEWBITS_FORMULA Real complementary_error(Real x) {
  constexpr std::array<double, 22> kFit{
      -8.906208663934622e-09, -9.456271524915692e-09,  1.0181247475149971e-07,
      5.883230632914435e-08,  -8.187662562915786e-07,  3.0994402010831546e-07,
      5.706827475068264e-06,  -1.1232086023404734e-05, -2.4398609353512906e-05,
      0.00015062567141369432, -0.00019925669640425623, -0.0007577743061693371,
      0.005031969952329153,   -0.016197733895959854,   0.03716751554242076,
      -0.06633036582729279,   0.09373283499798463,     -0.10103906603558063,
      0.06809705425470212,    0.015379652102606133,    -0.13962111684056255,
      1.2329951186255526};
  const Real fit = polynomial((x - real(4)) / (x + real(4)), kFit);
  return choose(x < real(28), fit * exp_of_minus(x * x) / (real(1) + x + x), real(0));
}

FEWBITS_FORMULA Real logit(Real u) {
  const Real infinity = real(std::numeric_limits<double>::infinity());
  const Real inside = logarithm(u / (real(1) - u));
  return choose(u < real(0x1p-1000), real(0) - infinity, choose(u < real(1), inside, infinity));
}

/// G(u), the family's distribution function, mirrored if the noise says so.
FEWBITS_FORMULA Real distribution(const ShapedNoise& noise, Real u) {
  if (noise.family == NoiseFamily::uniform) return u;
  if (noise.family == NoiseFamily::logit_normal) u = logit(u);
  const Real z = (u - real(noise.loc)) / real(noise.direction * noise.spread);
  const Real distance = choose(z < real(0), real(0) - z, z);
  Real tail = real(0);
  if (noise.family == NoiseFamily::laplace) {
    tail = real(0.5) * exp_of_minus(distance);
  } else if (noise.family == NoiseFamily::logistic) {
    const Real odds = exp_of_minus(distance);
    tail = odds / (real(1) + odds);
  } else {
    tail = real(0.5) * complementary_error(distance * real(std::numbers::sqrt2 / 2));
  }
  return choose(z < real(0), tail, real(1) - tail);
}

/// `cut_fraction` is the position, cut to the number of random bits. `inexact` says whether it was
/// above zero before that.
FEWBITS_FORMULA Real chance_toward_zero(const ShapedNoise& noise, Real cut_fraction, Flag inexact) {
  if (noise.family == NoiseFamily::bernoulli) return choose(inexact, real(noise.p_down), real(1));
  const Real u = real(noise.top) - cut_fraction;
  const Real between = (distribution(noise, u) - real(noise.base)) / real(noise.mass);
  return choose(real(noise.high) < u, real(1), choose(real(noise.low) < u, between, real(0)));
}
