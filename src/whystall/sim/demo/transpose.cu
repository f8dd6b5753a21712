// Transposes an n by n matrix. After a change: nvcc -ptx -lineinfo -arch=sm_75 transpose.cu,
// and take the folder out of the .file line.
__global__ void transpose(const float *in, float *out, int n) {
    int x = blockIdx.x * 32 + threadIdx.x;
    int y = blockIdx.y * 32 + threadIdx.y;
    for (int k = 0; k < 32; k += 8)
        out[x * n + y + k] = in[(y + k) * n + x];
}

__global__ void transpose_tiled(const float *in, float *out, int n) {
    __shared__ float tile[32][33];
    int left = blockIdx.x * 32, top = blockIdx.y * 32, x = threadIdx.x, y = threadIdx.y;
    for (int k = 0; k < 32; k += 8)
        tile[y + k][x] = in[(top + y + k) * n + left + x];
    __syncthreads();
    for (int k = 0; k < 32; k += 8)
        out[(left + y + k) * n + top + x] = tile[x][y + k];
}
