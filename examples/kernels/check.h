// What the examples share: inputs that host and device can both reach, and the verdict.
#pragma once
#include <cmath>
#include <cstdio>
#include <cstdlib>

template <class T> T *managed(size_t count) {
    T *values;
    cudaMallocManaged(&values, count * sizeof(T));
    cudaMemset(values, 0, count * sizeof(T));
    return values;
}

// Between -1 and 1, and the same in every run.
template <class T = float> T *noise(size_t count) {
    T *values = managed<T>(count);
    for (size_t i = 0; i < count; i++) values[i] = T(float(drand48() * 2 - 1));
    return values;
}

inline int mistakes = 0;

inline void expect(double got, double wanted, double tolerance = 0) {
    if (got == wanted || std::fabs(got - wanted) <= tolerance * std::fmax(1, std::fabs(wanted))) return;
    if (mistakes++ < 5) printf("got %.17g, wanted %.17g\n", got, wanted);
}

inline int verdict() {
    expect(cudaGetLastError(), cudaSuccess);
    puts(mistakes ? "RESULT wrong" : "RESULT ok");
    return mistakes != 0;
}
