// Latencies and rates of L2 and DRAM, and the cost of starting blocks.
#include "../common.cuh"

template <int BLOCKS, int THREADS> __global__ void nothing(int *out) {
  if (!out) *out = 0;
}

// One thread walks LINES lines, LAPS times. Later laps find them in L2.
template <int LINES, int LAPS, int GAP> __global__ void chase(const int *data, int *out) {
  int at = 0;
  for (int lap = 0; lap < LAPS; lap++, at -= LINES * GAP / 4)
#pragma unroll 4
    for (int line = 0; line < LINES; line++) at += GAP / 4 + __ldcg(data + at);
  *out = at;
}

__device__ int word_of(int value) { return value; }
__device__ int word_of(int4 value) { return value.x ^ value.y ^ value.z ^ value.w; }

enum Traffic { READ, WRITE, COPY };

template <Traffic TRAFFIC, typename T> __device__ void move(const T *in, T *out, size_t i) {
  if (TRAFFIC == READ && word_of(in[i])) *out = T{};
  if (TRAFFIC == WRITE) out[i] = T{};
  if (TRAFFIC == COPY) out[i] = in[i];
}

// One element for each thread
template <Traffic TRAFFIC, typename T, int MIBS, int THREADS> __global__ void stream(const T *in, T *out) {
  move<TRAFFIC>(in, out, global_x());
}

// Each warp has one access in flight, so this shows the latency under a load.
template <Traffic TRAFFIC, typename T, int BLOCKS, int THREADS> __global__ void loop(const T *in, T *out, int count) {
#pragma unroll 1
  for (int i = global_x(); i < count; i += BLOCKS * THREADS) move<TRAFFIC>(in, out, i);
}

// Neighbouring threads are STRIDE words apart, and the words between them are never used.
template <Traffic TRAFFIC, int STRIDE> __global__ void sparse(const int *in, int *out) {
  move<TRAFFIC>(in, out, size_t(global_x()) * STRIDE);
}

// Neighbouring threads are a row apart, and later blocks use the words between them.
template <Traffic TRAFFIC, int ROW, int ROWS> __global__ void columns(const int *in, int *out) {
  move<TRAFFIC>(in, out, global_x() % ROWS * ROW + global_x() / ROWS);
}

template <Traffic TRAFFIC, int MIBS> __global__ void random_words(const int *in, int *out) {
  move<TRAFFIC>(in, out, scrambled(global_x()) % (MIBS * (MIB / 4)));
}

// The grid passes over the same array again and again, each time with other SMs on each part.
template <Traffic TRAFFIC, typename T, int MIBS, int BLOCKS> __global__ void laps(const T *in, T *out, int steps) {
  int sum = 0;
  unsigned i = global_x();
#pragma unroll 4
  for (int step = 0; step < steps; step++, i += BLOCKS * 1024) {
    if (TRAFFIC == READ) sum ^= word_of(__ldcg(in + i % (MIBS * MIB / sizeof(T))));
    if (TRAFFIC == WRITE) out[i % (MIBS * MIB / sizeof(T))] = T{};
  }
  if (sum) *out = T{};
}

// The threads add to WORDS words, which are GAP words apart.
template <typename T, int WORDS, int GAP, bool IS_RANDOM> __global__ void atomics(T *out) {
  atomicAdd(out + (IS_RANDOM ? scrambled(global_x()) : global_x()) % WORDS * GAP, T(threadIdx.x));
}

template <typename T> __global__ void atomic_of_each_warp(T *out) {
  if (threadIdx.x % 32 == 0) atomicAdd(out, T(threadIdx.x));
}

template <bool FENCES> __global__ void round_trips(int *out) {
  int at = 0;
#pragma unroll 1
  for (int step = 0; step < 256; step++)
    if (FENCES) out[step] = 0, __threadfence();
    else at = atomicAdd(out + at + threadIdx.x, at);
}

int *in, *out;

template <Traffic TRAFFIC, typename T, int MIBS, int THREADS = 256> void run_stream() {
  stream<TRAFFIC, T, MIBS, THREADS><<<MIBS * MIB / sizeof(T) / THREADS, THREADS>>>((T *)in, (T *)out);
}

template <Traffic TRAFFIC, typename T, int BLOCKS, int THREADS> void run_loop(int steps) {
  loop<TRAFFIC, T, BLOCKS, THREADS><<<BLOCKS, THREADS>>>((T *)in, (T *)out, steps * BLOCKS * THREADS);
}

template <Traffic TRAFFIC, typename T, int MIBS, int BLOCKS = 2 * SMS> void run_laps(int steps) {
  laps<TRAFFIC, T, MIBS, BLOCKS><<<BLOCKS, 1024>>>((T *)in, (T *)out, steps);
}

template <Traffic TRAFFIC> void probe_streams() {
  run_stream<TRAFFIC, int, 1>(), run_stream<TRAFFIC, int, 8>(), run_stream<TRAFFIC, int, 128>();
  run_stream<TRAFFIC, int, 128, 1024>(), run_stream<TRAFFIC, int4, 8>(), run_stream<TRAFFIC, int4, 32>();
  run_stream<TRAFFIC, int4, 256>();
  run_loop<TRAFFIC, int, SMS, 256>(128), run_loop<TRAFFIC, int, SMS, 1024>(128), run_loop<TRAFFIC, int, 2 * SMS, 1024>(128);
  run_loop<TRAFFIC, int4, SMS, 512>(128), run_loop<TRAFFIC, int4, 2 * SMS, 1024>(48), run_loop<TRAFFIC, int4, 1, 1024>(128);
}

template <Traffic TRAFFIC> void probe_scattering() {
  sparse<TRAFFIC, 2><<<65536, 256>>>(in, out), sparse<TRAFFIC, 8><<<16384, 256>>>(in, out);
  sparse<TRAFFIC, 16><<<16384, 256>>>(in, out), sparse<TRAFFIC, 32><<<8192, 256>>>(in, out);
  sparse<TRAFFIC, 256><<<1024, 256>>>(in, out);
  columns<TRAFFIC, 2048, 2048><<<16384, 256>>>(in, out), columns<TRAFFIC, 2080, 2048><<<16640, 256>>>(in, out);
  columns<TRAFFIC, 8, 1 << 20><<<32768, 256>>>(in, out);
  random_words<TRAFFIC, 4><<<16384, 256>>>(in, out), random_words<TRAFFIC, 32><<<16384, 256>>>(in, out);
  random_words<TRAFFIC, 256><<<16384, 256>>>(in, out);
  run_laps<TRAFFIC, int, 8>(256), run_laps<TRAFFIC, int4, 8>(128), run_laps<TRAFFIC, int4, 8, 2>(128);
  run_laps<TRAFFIC, int4, 16>(128), run_laps<TRAFFIC, int4, 24>(128), run_laps<TRAFFIC, int4, 32>(128);
  run_laps<TRAFFIC, int4, 40>(128), run_laps<TRAFFIC, int4, 64>(128);
}

template <typename T> void probe_atomics() {
  T *sums = (T *)out;
  atomics<T, 1, 1, false><<<512, 256>>>(sums), atomics<T, 32, 1, false><<<4096, 256>>>(sums);
  atomics<T, 256, 1, true><<<4096, 256>>>(sums), atomics<T, 256, 64, true><<<4096, 256>>>(sums);
  atomics<T, 65536, 1, true><<<16384, 256>>>(sums), atomics<T, 1 << 20, 1, false><<<65536, 256>>>(sums);
  atomic_of_each_warp<<<8192, 256>>>(sums);
}

int main() {
  in = zeros<int>(64 * MIB), out = zeros<int>(64 * MIB);
#define NOTHING(BLOCKS, THREADS) nothing<BLOCKS, THREADS><<<BLOCKS, THREADS>>>(out)
  NOTHING(1, 32), NOTHING(SMS, 1024), NOTHING(2048, 256);
  NOTHING(65536, 32), NOTHING(65536, 256), NOTHING(32768, 512), NOTHING(16384, 1024);
  chase<1, 1, 128><<<1, 1>>>(in, out), chase<256, 1, 128><<<1, 1>>>(in, out), chase<256, 1, 4224><<<1, 1>>>(in, out);
  chase<256, 9, 4224><<<1, 1>>>(in, out), chase<128, 1, 2 * MIB><<<1, 1>>>(in, out), chase<128, 9, 2 * MIB><<<1, 1>>>(in, out);
  probe_streams<READ>(), probe_streams<WRITE>(), probe_streams<COPY>();
  probe_scattering<READ>(), probe_scattering<WRITE>();
  round_trips<false><<<1, 32>>>(out), round_trips<true><<<1, 32>>>(out);
  probe_atomics<int>(), probe_atomics<float>();
  return finish();
}
