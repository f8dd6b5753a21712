// The Mandelbrot set, in which neighbouring threads loop for very different times.
#include "check.h"

constexpr int WIDTH = 128, HEIGHT = 96, MOST = 64;

// Every rounding is spelled out, so that host and device agree to the last iteration.
__host__ __device__ int escape_time(int column, int row) {
    float real = column / 32.0f - 2.5f, imaginary = row / 32.0f - 1.5f, x = 0, y = 0;
    int steps = 0;
    for (; steps < MOST && fmaf(x, x, y * y) <= 4; steps++) {
        float next = fmaf(x, x, fmaf(-y, y, real));
        y = fmaf(2 * x, y, imaginary);
        x = next;
    }
    return steps;
}

__global__ void draw(unsigned char *image, size_t pitch) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    image[row * pitch + column] = escape_time(column, row);
}

int main() {
    unsigned char *on_device, image[HEIGHT][WIDTH];
    size_t pitch;
    cudaMallocPitch(&on_device, &pitch, WIDTH, HEIGHT);
    draw<<<dim3(WIDTH / 16, HEIGHT / 16), dim3(16, 16)>>>(on_device, pitch);
    cudaMemcpy2D(image, WIDTH, on_device, pitch, WIDTH, HEIGHT, cudaMemcpyDeviceToHost);
    for (int row = 0; row < HEIGHT; row++)
        for (int column = 0; column < WIDTH; column++) expect(image[row][column], escape_time(column, row));
    return verdict();
}
