#include "run.hpp"

int main(int argc, char** argv) { return fewbits::cli::run({argv + 1, argv + argc}); }
