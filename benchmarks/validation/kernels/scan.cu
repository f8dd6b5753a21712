// Running sums of ten million integers in one pass. Each block looks back at what earlier ones have posted.
#include "launch.cuh"

constexpr unsigned COUNT = 10'000'000, THREADS = 512, BLOCKS = (COUNT - 1) / THREADS + 1, ALL = ~0u;

// A post has its stage in the upper half and a sum in the lower.
using Post = unsigned long;
enum Stage : Post { NOTHING, OWN_SUM, FULL_SUM };

__device__ Post post(Stage stage, int sum) { return stage << 32 | unsigned(sum); }

template <int LANES> __device__ int scan_lanes(int value, unsigned lane) {
#pragma unroll
  for (int reach = 1; reach < LANES; reach *= 2) {
    int earlier = __shfl_up_sync(ALL, value, reach);
    value += lane >= reach ? earlier : 0;
  }
  return value;
}

// One warp reads 32 posts at a time, until it meets a full sum.
__device__ void look_back(volatile Post *posts, int turn, unsigned lane, int &before, volatile int &passed) {
  while (true) {
    Post seen;
    do {
      seen = passed + int(lane) < turn ? posts[turn - 1 - passed - lane] : post(FULL_SUM, 0);
    } while (!__all_sync(ALL, seen >> 32 != NOTHING));
    unsigned full = __ballot_sync(ALL, seen >> 32 == FULL_SUM), wanted = full ? __ffs(full) : 32;
    int sum = __reduce_add_sync(ALL, lane < wanted ? int(seen) : 0);
    if (lane == wanted - 1) before += sum;
    if (full) return;
    if (lane == 0) passed += 32;
    __syncwarp();
  }
}

__global__ void single_pass(const volatile int *in, volatile int *out, volatile Post *posts, unsigned *turns,
                            unsigned count) {
  __shared__ int shared_turn, before, passed, warp_sums[33];
  unsigned me = threadIdx.x, lane = me % 32, warp = me / 32;
  if (me == 0) {
    shared_turn = atomicAdd(turns, 1), before = 0;
    posts[shared_turn] = post(NOTHING, 0);
  }
  __syncthreads();
  unsigned turn = shared_turn, last = min(count - turn * THREADS, THREADS) - 1;
  unsigned place = turn * THREADS + min(me, last);
  int sum = in[place];
  if (warp == 0) warp_sums[lane + 1] = 0;
  if (me == 0) warp_sums[0] = 0;
  __syncthreads();
  sum = scan_lanes<32>(sum, lane);
  if (lane == 31 && me <= last) warp_sums[warp + 1] = sum;
  __syncthreads();
  if (warp == 0) warp_sums[lane + 1] = scan_lanes<THREADS / 32>(warp_sums[lane + 1], lane);
  __syncthreads();
  sum += warp_sums[warp];
  if (me == last) posts[turn] = post(OWN_SUM, sum);
  if (turn > 0) {
    if (me == 0) passed = 0;
    __syncthreads();
    if (warp == 0) look_back(posts, turn, lane, before, passed);
  }
  __syncthreads();
  sum += before;
  if (me == last) posts[turn] = post(FULL_SUM, sum);
  if (me <= last) out[place] = sum;
}

int main() {
  int *in = device_array<int>(COUNT), *out = device_array<int>(COUNT);
  Post *posts = device_array<Post>(BLOCKS);
  unsigned *turns = device_array<unsigned>(1);
  cudaMemset(posts, 0, BLOCKS * sizeof(Post));
  cudaMemset(turns, 0, sizeof(unsigned));
  single_pass<<<BLOCKS, THREADS>>>(in, out, posts, turns, COUNT);
  return cudaDeviceSynchronize();
}
