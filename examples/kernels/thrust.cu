// Thrust's reduce, scan and sort, on enough numbers that each takes several blocks.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <algorithm>
#include <numeric>
#include <vector>
#include "check.h"

constexpr int N = 12000;

void expect_all(const thrust::device_vector<int> &on_device, const std::vector<int> &wanted) {
    std::vector<int> got(N);
    thrust::copy(on_device.begin(), on_device.end(), got.begin());
    for (int i = 0; i < N; i++) expect(got[i], wanted[i]);
}

int main() {
    std::vector<int> numbers(N), sums(N);
    for (int &number : numbers) number = rand() % 200000 - 100000;
    thrust::device_vector<int> on_device(numbers.begin(), numbers.end()), scanned(N);

    std::partial_sum(numbers.begin(), numbers.end(), sums.begin());
    expect(thrust::reduce(on_device.begin(), on_device.end()), sums.back());

    thrust::inclusive_scan(on_device.begin(), on_device.end(), scanned.begin());
    expect_all(scanned, sums);

    thrust::sort(on_device.begin(), on_device.end());
    std::sort(numbers.begin(), numbers.end());
    expect_all(on_device, numbers);
    return verdict();
}
