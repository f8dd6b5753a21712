// One block repeats one operation. One warp with one chain shows its latency, and 32 warps with four its rate.
#include "../common.cuh"

#define OPERATION(NAME, TYPE, REGISTER, CODE)                                        \
  struct NAME {                                                                      \
    using Value = TYPE;                                                              \
    __device__ static void apply(TYPE &x, TYPE y) { asm volatile(CODE : "+" REGISTER(x) : REGISTER(y)); } \
  }

OPERATION(fma32, float, "f", "fma.rn.f32 %0, %0, %1, %1;");
OPERATION(fma64, double, "d", "fma.rn.f64 %0, %0, %1, %1;");
OPERATION(fma16, int, "r", "fma.rn.f16x2 %0, %0, %1, %1;");
OPERATION(multiply, int, "r", "mad.lo.s32 %0, %0, %0, %1;");
OPERATION(multiply_high, int, "r", "mul.hi.u32 %0, %0, %1;");
OPERATION(multiply_wide, long, "l", "{.reg .b32 t; cvt.u32.u64 t, %0; mad.wide.u32 %0, t, t, %0;}");
OPERATION(multiply64, long, "l", "mul.lo.s64 %0, %0, %0;");
OPERATION(rotate, int, "r", "shf.l.wrap.b32 %0, %0, %1, %0;");
OPERATION(add_xor, int, "r", "add.s32 %0, %0, %1; xor.b32 %0, %0, %1;");
OPERATION(choose, float, "f", "{.reg .pred p; setp.lt.f32 p, %0, %1; @p fma.rn.f32 %0, %0, %1, %1;}");
OPERATION(count_bits, int, "r", "popc.b32 %0, %0;");
OPERATION(exponential, float, "f", "ex2.approx.ftz.f32 %0, %0;");
OPERATION(sine, float, "f", "sin.approx.f32 %0, %0;");
OPERATION(to_integer, int, "r", "cvt.rzi.s32.f32 %0, %0;");
OPERATION(from_integer, int, "r", "cvt.rn.f32.s32 %0, %0;");
OPERATION(to_halves, int, "r", "cvt.rn.f16x2.f32 %0, %0, %1;");
OPERATION(to_half, int, "r", "{.reg .b16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h;}");
OPERATION(to_double, float, "f", "{.reg .f64 d; cvt.f64.f32 d, %0; add.f64 d, d, d; cvt.rn.f32.f64 %0, d;}");
OPERATION(divide32, float, "f", "div.rn.f32 %0, %1, %0;");
OPERATION(divide64, double, "d", "div.rn.f64 %0, %1, %0;");
OPERATION(root32, float, "f", "sqrt.rn.f32 %0, %0;");
OPERATION(root64, double, "d", "sqrt.rn.f64 %0, %0;");
OPERATION(divide_by_new, int, "r", "div.s32 %0, %1, %0;");
OPERATION(divide_by_same, int, "r", "div.s32 %0, %0, %1;");
OPERATION(divide_long, long, "l", "div.s64 %0, %1, %0;");
OPERATION(shuffle, int, "r", "shfl.sync.bfly.b32 %0, %0, %1, 31, -1;");
OPERATION(vote, int, "r", "{.reg .pred p; setp.gt.s32 p, %0, %1; vote.sync.ballot.b32 %0, p, -1;}");
OPERATION(reduce, int, "r", "add.s32 %0, %0, %1; redux.sync.add.s32 %0, %0, -1;");
OPERATION(barrier, float, "f", "fma.rn.f32 %0, %0, %1, %1; bar.sync 0;");

template <typename Operation, int CHAINS, int UNROLLED = 16>
__global__ void __launch_bounds__(1024) repeat(const typename Operation::Value *in, typename Operation::Value *out, int rounds) {
  typename Operation::Value x[CHAINS], y = in[threadIdx.x];
  for (int c = 0; c < CHAINS; c++) x[c] = in[threadIdx.x + c + 1];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int k = 0; k < UNROLLED; k++)
      for (int c = 0; c < CHAINS; c++) Operation::apply(x[c], y);
  for (int c = 0; c < CHAINS; c++) out[threadIdx.x + 1024 * c] = x[c];
}

template <typename Operation> void probe(int rounds = 128) {
  using Value = typename Operation::Value;
  Value *in = filled<Value>(2048, [](size_t) { return 3; }), *out = zeros<Value>(4096);
  repeat<Operation, 1><<<1, 32>>>(in, out, 4 * rounds);
  repeat<Operation, 4><<<1, 1024>>>(in, out, rounds / 2);
}

enum Factors { HALF, TF32, INT8 };

template <Factors FACTORS, int CHAINS, int WARPS> __global__ void product(int *out, int rounds) {
  int d[CHAINS][4], a = out[threadIdx.x];
  for (int c = 0; c < CHAINS; c++) d[c][0] = d[c][1] = d[c][2] = d[c][3] = out[c];
#define MMA(FORM)                                                                                   \
  asm volatile("mma.sync.aligned." FORM " {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};" \
               : "+r"(d[c][0]), "+r"(d[c][1]), "+r"(d[c][2]), "+r"(d[c][3]) : "r"(a))
#pragma unroll 8
  for (int round = 0; round < rounds; round++)
    for (int c = 0; c < CHAINS; c++) {
      if (FACTORS == HALF) MMA("m16n8k16.row.col.f32.f16.f16.f32");
      if (FACTORS == TF32) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
      if (FACTORS == INT8) MMA("m16n8k32.row.col.s32.s8.s8.s32");
    }
  for (int c = 0; c < CHAINS; c++) out[threadIdx.x + 1024 * c] = d[c][0] + d[c][1] + d[c][2] + d[c][3];
}

int main() {
  probe<fma32>(), probe<fma64>(), probe<fma16>(), probe<multiply>(), probe<multiply_high>();
  probe<multiply_wide>(), probe<multiply64>(), probe<rotate>(), probe<add_xor>(), probe<choose>();
  probe<count_bits>(), probe<exponential>(), probe<sine>(), probe<to_integer>(), probe<from_integer>();
  probe<to_halves>(), probe<to_half>(), probe<to_double>(32), probe<shuffle>(), probe<vote>(), probe<reduce>(32);
  probe<divide32>(16), probe<divide64>(16), probe<root32>(16), probe<root64>(16), probe<barrier>();
  probe<divide_by_new>(16), probe<divide_by_same>(16), probe<divide_long>(16);

  float *in = random_floats(2048), *out = zeros<float>(8192);
  // The cost of a loop's branch, and of code that outgrows the instruction caches
  repeat<fma32, 1, 1><<<1, 32>>>(in, out, 4096);
  repeat<fma32, 2, 1><<<1, 1024>>>(in, out, 4096);
  repeat<fma32, 8, 16><<<1, 32>>>(in, out, 1024);
  repeat<fma32, 8, 512><<<SMS, 128>>>(in, out, 32);
  repeat<fma32, 8, 2048><<<SMS, 128>>>(in, out, 8);
  repeat<fma32, 4, 1024><<<SMS, 128>>>(in, out, 1);
  repeat<barrier, 1, 8><<<1, 256>>>(in, out, 512);

  int *sums = zeros<int>(8192);
  product<HALF, 1, 1><<<1, 32>>>(sums, 4096), product<HALF, 4, 4><<<1, 128>>>(sums, 2048);
  product<HALF, 4, 16><<<1, 512>>>(sums, 1024);
  product<TF32, 4, 16><<<1, 512>>>(sums, 1024), product<INT8, 4, 16><<<1, 512>>>(sums, 1024);
  return finish();
}
